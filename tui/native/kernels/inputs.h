// Rounding one token's activations to the integers that a loop multiplies by. Each token is
// rounded by itself, so nothing here depends on its neighbours in the pass.
#pragma once

#include <algorithm>

#include "simd.h"

// The step that takes the largest magnitude to `limit`. It is NaN or infinite if any value is,
// so that a model which has overflowed doesn't seem to carry on.
INLINE float step_for(const float* values, int64_t count, float limit) {
    Ints peak = _mm256_setzero_si256();  // magnitudes compare as integers do, with NaN on top
    for (int64_t i = 0; i < count; i += 8) {
        peak = _mm256_max_epi32(peak, load(values + i) & _mm256_set1_epi32(INT32_MAX));
    }
    peak = _mm256_max_epi32(peak, _mm256_permute2x128_si256(peak, peak, 1));
    peak = _mm256_max_epi32(peak, _mm256_shuffle_epi32(peak, 0x4E));
    peak = _mm256_max_epi32(peak, _mm256_shuffle_epi32(peak, 0xB1));
    constexpr float kLeast = 1e-36f;  // its reciprocal is finite
    return std::max(_mm256_cvtss_f32(_mm256_castsi256_ps(peak)) / limit, kLeast);
}

// 16 values in steps, as words. Packing interleaves them: 0-3, 8-11, 4-7, 12-15.
INLINE Ints round_16(const float* values, Floats per_step) {
    return _mm256_packs_epi32(_mm256_cvtps_epi32(_mm256_loadu_ps(values) * per_step),
                              _mm256_cvtps_epi32(_mm256_loadu_ps(values + 8) * per_step));
}

// One block of activations in 8 bits, under one step.
template <class Format>
struct ByteInput {
    static constexpr int kSize = Format::kLayout.block_size;
    int8_t values[kSize];
    float step;
    // What a run's two 16-bit sums start from, which takes the codes' offset away again.
    int16_t starts[Format::kOffset ? kSize / Format::kRun : 1][2];
    int16_t sums[Format::kMinimums ? kSize / 32 : 2];  // of each 32 values, for the minimums

    void round(const float* from) {
        step = step_for(from, kSize, 127);
        const Floats per_step = _mm256_set1_ps(1 / step);
        for (int at = 0; at < kSize; at += 32) {
            const Ints mixed = _mm256_packs_epi16(round_16(from + at, per_step),
                                                  round_16(from + at + 16, per_step));
            const Ints bytes =
                _mm256_permutevar8x32_epi32(mixed, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
            store(values + at, bytes);

            // The sums of bytes 0 and 1 and of bytes 2 and 3 over each 16 values, and then 32.
            Ints of_16 = _mm256_maddubs_epi16(_mm256_set1_epi8(1), bytes);
            of_16 = _mm256_add_epi16(of_16, _mm256_shuffle_epi32(of_16, 0x4E));
            of_16 = _mm256_add_epi16(of_16, _mm256_shuffle_epi32(of_16, 0xB1));
            const __m128i first = _mm256_castsi256_si128(of_16);
            const __m128i second = _mm256_extracti128_si256(of_16, 1);
            const __m128i of_32 = _mm_add_epi16(first, second);
            if constexpr (Format::kMinimums) {
                sums[at / 32] = _mm_extract_epi16(of_32, 0) + _mm_extract_epi16(of_32, 1);
            } else if constexpr (Format::kRun == 32) {
                set_start(at / 32, of_32);
            } else {
                set_start(at / 16, first);
                set_start(at / 16 + 1, second);
            }
        }
    }

    INLINE void set_start(int run, __m128i sum) {
        const int32_t both = _mm_cvtsi128_si32(_mm_mullo_epi16(sum, _mm_set1_epi16(-Format::kOffset)));
        std::memcpy(starts[run], &both, sizeof both);
    }
};

// A whole row of activations in 16 bits: this header, the values, and a start for each 32.
// One step serves the row, since its error stays below that of 8-bit weights whatever the outliers.
struct alignas(32) WordInput {
    float step;

    static size_t bytes(int64_t columns) { return sizeof(WordInput) + 2 * columns + columns / 8; }
    int16_t* values() { return reinterpret_cast<int16_t*>(this + 1); }
    const int16_t* values() const { return reinterpret_cast<const int16_t*>(this + 1); }

    void round(const float* from, int64_t columns, int offset) {
        step = step_for(from, columns, 32760);
        const Floats per_step = _mm256_set1_ps(1 / step);
        for (int64_t at = 0; at < columns; at += 16) {
            store(values() + at, _mm256_permute4x64_epi64(round_16(from + at, per_step), 0xD8));
        }
        for (int64_t at = 0; offset && at < columns; at += 32) {
            int32_t start = 0;
            for (int i = 0; i < 32; i++) start += values()[at + i];
            start *= -offset;
            std::memcpy(values() + columns + at / 16, &start, sizeof start);
        }
    }
};
