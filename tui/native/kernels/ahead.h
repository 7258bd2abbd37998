// Prefetching weights while the arithmetic runs.
#pragma once

#include "simd.h"
#include "strips.h"

// How far prefetching leads in each strip. Where memory is the limit, a longer lead only queues.
// Where arithmetic is too, it evens out memory's delays.
constexpr size_t lead_bytes(const Tile& tile, int tokens) {
    return (tokens <= 2 ? 8192 : 12288) / tile.size;
}

// Prefetches the next weights. With several groups of tokens, each group prefetches an equal part,
// so memory traffic overlaps all of the arithmetic. That overlap makes verifying draft tokens
// cheap.
class Ahead {
  public:
    Ahead(const Tile& tile, size_t strip_bytes, int bytes_a_call, int tokens, int groups)
        : step_(divide_up(bytes_a_call, groups)),
          at_(address(tile.strips[0]) + strip_bytes - strip_bytes / groups +
              lead_bytes(tile, tokens)),
          gap_(address(tile.strips[1]) - address(tile.strips[0])) {}

    // In assembly, because GCC would give each of these addresses a register of its own.
    template <int S>
    INLINE void next() {
        asm volatile("prefetcht0 (%0); prefetcht0 (%0,%1)" : : "r"(at_), "r"(gap_));
        if constexpr (S == 4) {
            asm volatile("prefetcht0 (%0,%1,2); prefetcht0 (%0,%2)"
                         :
                         : "r"(at_), "r"(gap_), "r"(3 * gap_));
        }
        asm volatile("add %1, %0" : "+r"(at_) : "rm"(step_) : "cc");
    }

  private:
    static uintptr_t address(const void* pointer) { return reinterpret_cast<uintptr_t>(pointer); }
    uintptr_t step_, at_, gap_;
};

// Spreads calls of `ahead.next()` evenly over the code that reads kWeights weights of each row.
template <class Format, int kWeights>
struct Fetching {
    static constexpr int kBytes =
        kStripRows * kWeights * Format::kLayout.block_bytes / Format::kLayout.block_size;
    static constexpr int kCalls = divide_up(kBytes, 64);
    static constexpr int kBytesACall = divide_up(kBytes, kCalls);  // per strip

    template <int S>
    static INLINE void step(Ahead& ahead, int step, int steps) {
        UNROLL for (int i = kCalls * step / steps; i < kCalls * (step + 1) / steps; i++) {
            ahead.next<S>();
        }
    }
};
