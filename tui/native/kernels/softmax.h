// Turning one query's scores into weights, such that hidden cells change nothing wherever they lie.
#pragma once

#include <algorithm>
#include <cmath>

#include "simd.h"

// 2 ^ x to about seven digits, for x from -126 to 126.
INLINE Floats power_of_two(Floats x) {
    const Floats whole = _mm256_round_ps(x, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
    const Floats part = x - whole;
    Floats series = _mm256_set1_ps(1.5403530e-4f);  // (ln 2) ^ n / n!, from n = 6 down
    for (float term : {1.3333558e-3f, 9.6181291e-3f, 5.5504109e-2f, 0.24022651f, 0.69314718f, 1.f}) {
        series = _mm256_fmadd_ps(series, part, _mm256_set1_ps(term));
    }
    return series * _mm256_castsi256_ps(_mm256_slli_epi32(
                        _mm256_add_epi32(_mm256_cvtps_epi32(whole), _mm256_set1_epi32(127)), 23));
}

// e ^ x, held within what a float can be. NaN stays NaN.
INLINE Floats exponential(Floats x) {
    x = _mm256_min_ps(_mm256_set1_ps(60), _mm256_max_ps(_mm256_set1_ps(-60), x));
    return power_of_two(x * _mm256_set1_ps(1.44269504f));
}

INLINE Floats hyperbolic_tangent(Floats x) {
    const Floats grown = exponential(x + x), one = _mm256_set1_ps(1);
    return (grown - one) / (grown + one);
}

struct Softmax {
    float scale, cap;  // a cap of 0 is none

    // Rewrites `count` scores, a multiple of 8, as weights. Gives what to divide by afterwards.
    // A sink is one more score, which takes its share and has no value.
    //
    // Weights are rounded to whole numbers up to 2 ^ 32 and summed as doubles. That sum is exact,
    // so it doesn't matter which lane a cell falls in.
    float weigh(float* scores, const uint8_t* mask, int64_t count, float sink) const {
        const Floats hidden = _mm256_set1_ps(-INFINITY);
        Floats peaks = _mm256_set1_ps(sink);
        for (int64_t i = 0; i < count; i += 8) {
            Floats score = _mm256_loadu_ps(scores + i) * _mm256_set1_ps(scale);
            if (cap != 0) score = cap * hyperbolic_tangent(score / cap);
            const Floats bias = load_f16(mask + 2 * i);
            score = _mm256_blendv_ps(score + bias, hidden, _mm256_cmp_ps(bias, hidden, _CMP_EQ_OQ));
            _mm256_storeu_ps(scores + i, score);
            peaks = _mm256_max_ps(score, peaks);
        }
        const Floats peak = _mm256_set1_ps(std::max(largest(peaks), -3e38f));
        __m256d low = {}, high = {};
        for (int64_t i = 0; i < count; i += 8) {
            const Floats weights = weight(_mm256_loadu_ps(scores + i) - peak);
            _mm256_storeu_ps(scores + i, weights);
            low += _mm256_cvtps_pd(_mm256_castps256_ps128(weights));
            high += _mm256_cvtps_pd(_mm256_extractf128_ps(weights, 1));
        }
        low += high;
        const double total = low[0] + low[1] + low[2] + low[3] + weight(sink - peak)[0];
        return total == 0 ? 1 : total;
    }

    static INLINE Floats weight(Floats below_peak) {
        return _mm256_round_ps(exponential(below_peak) * 0x1p32f,
                               _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
    }
};
