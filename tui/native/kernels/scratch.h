// An operation's scratch memory.
#pragma once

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
