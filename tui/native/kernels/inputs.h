// Quantizing activations for the integer loops. Each token is quantized separately, so the result
// doesn't depend on the other tokens in the batch. A step is the activations' quantization scale.
#pragma once

#include <algorithm>

#include "sums.h"

// The step that maps the largest magnitude to `limit`. It is NaN or infinite if any value is, so
// that an overflow in the model propagates and isn't hidden.
INLINE float step_for(const float* values, int64_t count, float limit) {
    Ints peak = _mm256_setzero_si256();  // magnitudes sort like integers, with NaN highest
    for (int64_t i = 0; i < count; i += 8) {
        peak = _mm256_max_epi32(peak, load(values + i) & _mm256_set1_epi32(INT32_MAX));
    }
    peak = _mm256_max_epi32(peak, _mm256_permute2x128_si256(peak, peak, 1));
    peak = _mm256_max_epi32(peak, _mm256_shuffle_epi32(peak, 0x4E));
    peak = _mm256_max_epi32(peak, _mm256_shuffle_epi32(peak, 0xB1));
    constexpr float kLeast = 1e-36f;  // its reciprocal is finite
    return std::max(_mm256_cvtss_f32(_mm256_castsi256_ps(peak)) / limit, kLeast);
}

// Packs 32 integers into bytes, keeping their order.
INLINE Ints to_bytes(const Ints numbers[4]) {
    const Ints mixed = _mm256_packs_epi16(_mm256_packs_epi32(numbers[0], numbers[1]),
                                          _mm256_packs_epi32(numbers[2], numbers[3]));
    return _mm256_permutevar8x32_epi32(mixed, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
}

// One block of activations, quantized to 8 bits with one step.
template <class Format>
struct NarrowInput {
    static constexpr int kSize = Format::kLayout.block_size;
    int8_t values[kSize];
    float step;
    // The initial value of each run sum (see sums.h), which cancels the codes' offset.
    int32_t starts[Format::kOffset ? kSize / Format::kRun : 1];
    int16_t sums[Format::kMinimums ? Format::kMinimums : 2];  // of each minimum's values

    void round(const float* from) {
        step = step_for(from, kSize, 127);
        const Floats per_step = _mm256_set1_ps(1 / step);
        for (int at = 0; at < kSize; at += 32) {
            Ints numbers[4];
            UNROLL for (int i = 0; i < 4; i++) {
                numbers[i] = _mm256_cvtps_epi32(_mm256_loadu_ps(from + at + 8 * i) * per_step);
            }
            const Ints bytes = to_bytes(numbers);
            store(values + at, bytes);

            // The sums of bytes 0 and 1 and of bytes 2 and 3 over each 16 values, and then 32.
            Ints of_16 = _mm256_maddubs_epi16(_mm256_set1_epi8(1), bytes);
            of_16 = _mm256_add_epi16(of_16, _mm256_shuffle_epi32(of_16, 0x4E));
            of_16 = _mm256_add_epi16(of_16, _mm256_shuffle_epi32(of_16, 0xB1));
            const __m128i first = _mm256_castsi256_si128(of_16);
            const __m128i second = _mm256_extracti128_si256(of_16, 1);
            const __m128i of_32 = _mm_add_epi16(first, second);
            if constexpr (Format::kMinimums == kSize / 32) {
                set_sum(at / 32, of_32);
            } else if constexpr (Format::kMinimums != 0) {
                set_sum(at / 16, first);
                set_sum(at / 16 + 1, second);
            } else if constexpr (Format::kRun == 32) {
                set_start(at / 32, of_32);
            } else {
                set_start(at / 16, first);
                set_start(at / 16 + 1, second);
            }
        }
    }

    INLINE void set_sum(int minimum, __m128i halves) {
        sums[minimum] = _mm_extract_epi16(halves, 0) + _mm_extract_epi16(halves, 1);
    }

    INLINE void set_start(int run, __m128i halves) {
        const __m128i factor = _mm_set1_epi16(-Format::kOffset);
        starts[run] = _mm_cvtsi128_si32(kRunSumsAre32Bits ? _mm_madd_epi16(halves, factor)
                                                          : _mm_mullo_epi16(halves, factor));
    }
};

// 32 activations, for 8-bit codes: activation = row's step * multiplier * value.
//
// With 8-bit codes, even two 8-bit values could overflow a 16-bit sum. So the four activations that
// go into one sum share a multiplier, chosen so that their positive values add up to at most 128,
// and their negative values too. On Gaussian noise this is nearly as precise as 8 bits in blocks of
// 32, and an outlier costs precision only for the other three activations in its sum.
//
//     activation   0 1 2 3 4 5 6 7   8 ...
//     multiplier   0 0 1 1 0 0 1 1   2 ...
struct WideBlock {
    static constexpr float kMostSteps = 500'000;  // so that a block's sum fits in 32 bits
    int8_t values[32];
    int16_t multipliers[8];
    int32_t start;  // the initial value of the block's sum, which cancels the codes' offset

    INLINE void round(const float* from, Floats per_step, int offset) {
        Ints numbers[4], factors[4], total = {};
        UNROLL for (int i = 0; i < 4; i++) {
            const Floats steps = _mm256_loadu_ps(from + 8 * i) * per_step;
            const Floats reach = _mm256_max_ps(positive_sums(steps), positive_sums(-steps));
            // Rounding can add a half to each of the four, hence 126.
            const Floats factor = _mm256_floor_ps(reach * (1 / 126.f)) + 1;
            numbers[i] = _mm256_cvtps_epi32(steps / factor);
            factors[i] = _mm256_cvtps_epi32(factor);
            total = _mm256_add_epi32(total, _mm256_mullo_epi32(numbers[i], factors[i]));
        }
        store(values, to_bytes(numbers));
        // Each pair of lanes holds one multiplier twice.
        const Ints first = _mm256_packs_epi32(factors[0], factors[1]);
        const Ints second = _mm256_packs_epi32(factors[2], factors[3]);
        const Ints all =
            _mm256_packs_epi32(_mm256_srli_epi32(first, 16), _mm256_srli_epi32(second, 16));
        _mm_storeu_si128(reinterpret_cast<__m128i*>(multipliers), _mm256_castsi256_si128(all));
        total = _mm256_add_epi32(total, _mm256_permute2x128_si256(total, total, 1));
        total = _mm256_add_epi32(total, _mm256_shuffle_epi32(total, 0x4E));
        total = _mm256_add_epi32(total, _mm256_shuffle_epi32(total, 0xB1));
        start = _mm256_cvtsi256_si32(_mm256_mullo_epi32(total, _mm256_set1_epi32(-offset)));
    }

    // In each lane, the sum of the positive ones among the four that share its multiplier.
    static INLINE Floats positive_sums(Floats steps) {
        Floats sums = _mm256_max_ps(steps, _mm256_setzero_ps());
        sums += _mm256_permute_ps(sums, 0xB1);
        return sums + _mm256_permute2f128_ps(sums, sums, 1);
    }
};

// One quantized row: its step, followed in memory by its blocks.
struct WideInput {
    float step;

    WideBlock* blocks() { return reinterpret_cast<WideBlock*>(this + 1); }
    const WideBlock* blocks() const { return reinterpret_cast<const WideBlock*>(this + 1); }

    void round(const float* from, int64_t columns, int offset) {
        step = step_for(from, columns, WideBlock::kMostSteps);
        const Floats per_step = _mm256_set1_ps(1 / step);
        for (int64_t b = 0; b < columns / 32; b++)
            blocks()[b].round(from + 32 * b, per_step, offset);
    }
};
