// Prefetching weights while the arithmetic runs.
#pragma once

#include "simd.h"
#include "strips.h"

constexpr size_t kLeadBytes = 2048;

// Prefetches the next weights. With several groups of tokens, each group prefetches an equal part,
// so memory traffic overlaps all of the arithmetic. That overlap makes verifying draft tokens
// cheap.
class Ahead {
  public:
    Ahead(const Tile& tile, size_t strip_bytes, int bytes_a_call, int groups)
        : step_(divide_up(bytes_a_call, groups)),
          at_(address(tile.strips[0]) + strip_bytes - strip_bytes / groups + kLeadBytes),
          gap_(address(tile.strips[1]) - address(tile.strips[0])) {}

    template <int S>
    INLINE void next() {
        UNROLL for (int s = 0; s < S; s++) {
            __builtin_prefetch(reinterpret_cast<const void*>(at_ + s * gap_));
        }
        at_ += step_;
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
