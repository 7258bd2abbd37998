// Sharing an operation between ggml's threads: its scratch memory, and its tasks.
#pragma once

#include <atomic>
#include <new>

#include "ggml.h"
#include "simd.h"

constexpr size_t kCacheLine = 64;

// A bump allocator over ggml's work buffer. Planning runs it without a buffer, to learn the size.
class Scratch {
  public:
    explicit Scratch(uint8_t* memory = nullptr) : start_(reinterpret_cast<uintptr_t>(memory)) {}

    template <class Item>
    Item* take(size_t count) {
        const uintptr_t first = divide_up(start_ + used_, kCacheLine) * kCacheLine;
        used_ = first - start_ + count * sizeof(Item);
        return reinterpret_cast<Item*>(first);
    }

    size_t size() const { return used_ + kCacheLine; }  // a real buffer may start anywhere

  private:
    uintptr_t start_;
    size_t used_ = 0;
};

// The stride between rows that are read together. An odd number of cache lines keeps the rows from
// competing for the same CPU cache sets.
constexpr size_t staggered(size_t bytes) {
    return (divide_up(bytes, kCacheLine) | 1) * kCacheLine;
}

// Work stealing. Each thread does its own range of tasks first, to read memory in order, and then
// takes tasks from the others. A preempted thread delays only the task that it had begun.
class Tasks {
  public:
    Tasks(Scratch& scratch, int threads) : taken_(scratch.take<Counter>(threads)) {}

    // Every thread must call this. It is a barrier, so it also ends any earlier phase.
    void start(const ggml::Thread& thread) {
        new (taken_ + thread.index) Counter;
        ggml::call.barrier(thread.pool);
    }

    template <class Work>
    void run(const ggml::Thread& thread, int64_t count, Work work) {
        for (int turn = 0; turn < thread.count; turn++) {
            const int owner = (thread.index + turn) % thread.count;
            const int64_t first = count * owner / thread.count;
            const int64_t end = count * (owner + 1) / thread.count;
            for (int64_t task; (task = first + taken_[owner].next()) < end;) work(task);
        }
    }

  private:
    struct alignas(kCacheLine) Counter {
        std::atomic<int64_t> value{0};
        int64_t next() { return value.fetch_add(1, std::memory_order_relaxed); }
    };
    Counter* taken_;
};
