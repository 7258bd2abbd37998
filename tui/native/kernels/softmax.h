// Online softmax: turning one query's scores into weights, one span of KV cache cells at a time.
#pragma once

#include <algorithm>
#include <cmath>

#include "rows.h"

// These take `Floats` or `RowFloats`, and give a lane the same bits in either.

INLINE Floats multiply_add(Floats a, Floats b, Floats c) {
    return _mm256_fmadd_ps(a, b, c);
}

#ifdef __AVX512F__
INLINE RowFloats multiply_add(RowFloats a, RowFloats b, RowFloats c) {
    return _mm512_fmadd_ps(a, b, c);
}
#endif

// Clamps x to `limit` on either side of zero, and keeps a NaN.
template <class Vector>
INLINE Vector within(Vector x, float limit) {
    x = x < -limit ? Vector{} - limit : x;
    return x > limit ? Vector{} + limit : x;
}

// e ^ x to about seven digits, for x within 80 of zero.
template <class Vector>
INLINE Vector exponential(Vector x) {
    // Adding `rounder` rounds to an integer n, and leaves n + 127 (the exponent field of 2 ^ n) in
    // the lowest bits.
    const Vector rounder = Vector{} + (0x1.8p23f + 127), log2_e = Vector{} + 1.44269504f;
    const Vector whole = multiply_add(x, log2_e, rounder);
    const Vector part = multiply_add(x, log2_e, rounder - whole);
    Vector series = Vector{} + 1.5403530e-4f;  // (ln 2) ^ n / n!, from n = 6 down
    constexpr float kTerms[] = {1.3333558e-3f, 9.6181291e-3f, 5.5504109e-2f,
                                .24022651f,    .69314718f,    1};
    UNROLL for (float term : kTerms) series = multiply_add(series, part, Vector{} + term);
    typedef uint32_t Bits __attribute__((vector_size(sizeof(Vector))));
    return series * reinterpret_cast<Vector>(reinterpret_cast<Bits>(whole) << 23);
}

template <class Vector>
INLINE Vector hyperbolic_tangent(Vector x) {
    const Vector grown = exponential(2 * within(x, 20));
    return (grown - 1) / (grown + 1);
}

// The softmax weight for (score - peak). It is exactly zero below -50.
template <class Vector>
INLINE Vector weight_at(Vector below_peak) {
    return below_peak < -50 ? Vector{} : exponential(below_peak);
}

// A partial softmax over some of a query's cells. The caller keeps their weighted sum of values.
struct Share {
    float peak = -INFINITY;  // the highest score, whose weight is 1
    float total = 0;         // the sum of the weights

    // Merges in the partial softmax of later cells. If those were all masked, nothing changes.
    void fold(float* values, const Share& later, const float* later_values, int64_t size) {
        if (later.total == 0) return;
        const float top = std::max(peak, later.peak);
        const Floats own = weight_at(_mm256_set1_ps(peak - top));
        const Floats other = weight_at(_mm256_set1_ps(later.peak - top));
        for (int64_t i = 0; i < size; i += 8) {
            const Floats kept = _mm256_loadu_ps(values + i) * own;
            _mm256_storeu_ps(values + i,
                             _mm256_fmadd_ps(_mm256_loadu_ps(later_values + i), other, kept));
        }
        peak = top;
        total = total * own[0] + later.total * other[0];
    }
};

struct Softmax {
    float scale, cap;  // `cap` is the logit soft cap, or 0 for none

    // Scales, caps and masks scores. A hidden one may hold anything, even NaN.
    template <class Vector>
    INLINE Vector adjust(Vector score, Vector bias) const {
        score *= scale;
        if (cap != 0) score = cap * hyperbolic_tangent(score / cap);
        return bias == -INFINITY ? bias : score + bias;
    }

    // Rewrites `count` scores, a multiple of 8, as weights. `mask` holds a bias for each, in f16.
    Share weigh(float* scores, const uint16_t* mask, int count) const {
        Floats peaks = _mm256_set1_ps(-3e38f), sums = {};
        for (int i = 0; i < count; i += 8) {
            const Floats score = adjust(_mm256_loadu_ps(scores + i), load_f16(mask + i));
            _mm256_storeu_ps(scores + i, score);
            peaks = _mm256_max_ps(score, peaks);
        }
        const float peak = largest(peaks);
        for (int i = 0; i < count; i += 8) {
            const Floats weights = weight_at(_mm256_loadu_ps(scores + i) - peak);
            _mm256_storeu_ps(scores + i, weights);
            sums += weights;
        }
        sums += _mm256_permute2f128_ps(sums, sums, 1);
        return {peak, (sums[0] + sums[1]) + (sums[2] + sums[3])};
    }
};
