// Splitting tokens into groups that are small enough for their accumulators to stay in registers.
#pragma once

#include <type_traits>

#include "simd.h"

#define EACH_TOKEN UNROLL for (int t = 0; t < T; t++)

// GCC compiles `= {}` to a `rep stos`, which takes as long as a block's arithmetic for one token.
template <class Vector, int T, int V>
INLINE void clear(Vector (&sums)[T][V]) {
    EACH_TOKEN UNROLL for (int v = 0; v < V; v++) sums[t][v] = Vector{};
}

template <int kMost, int T, class Visit>
INLINE void visit_group(int first, int size, Visit& visit) {
    if (size == T) return visit(first, std::integral_constant<int, T>{});
    if constexpr (T < kMost) visit_group<kMost, T + 1>(first, size, visit);
}

// Cuts `count` tokens into the fewest groups of at most kMost, as even as they can be, and calls
// `visit(first, size)` for each, with the size as a compile-time constant. The caller sees to it
// that no group is smaller than kLeast, which saves compiling the loops for those.
template <int kMost, int kLeast = 1, class Visit>
INLINE void in_groups(int count, Visit visit) {
    for (int first = 0, groups = divide_up(count, kMost); groups > 0; groups--) {
        const int size = groups == 1 ? count - first : (count - first + groups - 1) / groups;
        visit_group<kMost, kLeast>(first, size, visit);
        first += size;
    }
}
