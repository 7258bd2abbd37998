// Sharing an operation between ggml's threads: its scratch memory, and its tasks.
#pragma once

#include <atomic>
#include <new>

#include "ggml.h"
#include "simd.h"

constexpr size_t kCacheLine = 64;

// Deals out the work buffer. Planning runs the same code on no buffer, to learn the size.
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

// The distance between rows that are read side by side. An odd number of cache lines keeps them
// from competing for the same sets.
constexpr size_t staggered(size_t bytes) {
    return (divide_up(bytes, kCacheLine) | 1) * kCacheLine;
}

// Each thread works through a stretch of its own, so that it reads memory in order, and then helps
// with the others'. A thread that loses its core holds up only the task that it had begun.
class Tasks {
  public:
    Tasks(Scratch& scratch, int threads) : taken_(scratch.take<Counter>(threads)) {}

    // Every thread must call this. It returns once all have, so it also ends any earlier phase.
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
