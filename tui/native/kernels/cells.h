// Reading the KV cache's cells as floats. With AVX-512 a vector is twice as wide, but each number
// goes through the same arithmetic in the same order, so the results are those of AVX2.
#pragma once

#include "rows.h"

constexpr int kCells = 4;  // cells that are read together
constexpr int kLanes = sizeof(RowFloats) / sizeof(float);
constexpr int kCellVectors = kCells * 8 / kLanes;  // that hold 8 elements of each of those cells

// `open` returns one head of a cell in a form that the others can read, dequantized into `spare` if
// need be. `consecutive` loads a vector of its elements. `eight_each` loads 8 elements of cell `v`,
// and with AVX-512 of cell `v` + 2 as well.
struct F16Cache {
    using Element = uint16_t;
    static INLINE const Element* open(const uint8_t* head, int64_t, float*) {
        return reinterpret_cast<const Element*>(head);
    }
#ifdef __AVX512F__
    static INLINE RowFloats consecutive(const Element* from) { return _mm512_cvtph_ps(load(from)); }
    static INLINE RowFloats eight_each(const Element* const* heads, int v, int64_t at) {
        const __m128i low = load_128(heads[v] + at), high = load_128(heads[v + 2] + at);
        return _mm512_cvtph_ps(_mm256_set_m128i(high, low));
    }
#else
    static INLINE RowFloats consecutive(const Element* from) { return load_f16(from); }
    static INLINE RowFloats eight_each(const Element* const* heads, int v, int64_t at) {
        return load_f16(heads[v] + at);
    }
#endif
};

struct Q8_0Cache {
    using Element = float;
    static constexpr int kBlockBytes = 34;  // an f16 scale and 32 codes
    static INLINE const Element* open(const uint8_t* head, int64_t size, float* spare) {
        for (int64_t at = 0; at < size; at += 32, head += kBlockBytes) {
            const Floats scale = _mm256_cvtph_ps(_mm_broadcastw_epi16(load_64(head)));
            UNROLL for (int i = 0; i < 32; i += 8) {
                const Ints codes = _mm256_cvtepi8_epi32(load_64(head + 2 + i));
                _mm256_storeu_ps(spare + at + i, scale * _mm256_cvtepi32_ps(codes));
            }
        }
        return spare;
    }
    static INLINE RowFloats consecutive(const Element* from) { return MM(loadu_ps)(from); }
    static INLINE RowFloats eight_each(const Element* const* heads, int v, int64_t at) {
        const Floats low = _mm256_loadu_ps(heads[v] + at);
#ifdef __AVX512F__
        const Floats high = _mm256_loadu_ps(heads[v + 2] + at);
        return _mm512_insertf32x8(_mm512_castps256_ps512(low), high, 1);
#else
        return low;
#endif
    }
};

// 8 floats, once for each cell in a vector from `eight_each`.
INLINE RowFloats eight_for_each(const float* from) {
#ifdef __AVX512F__
    return _mm512_broadcast_f32x8(_mm256_loadu_ps(from));
#else
    return _mm256_loadu_ps(from);
#endif
}

// The sum of each cell's 8 lanes. All four are added in the same order.
INLINE __m128 sum_each(const RowFloats (&sums)[kCellVectors]) {
    const RowFloats pairs = MM(unpacklo_ps)(sums[0], sums[1]) + MM(unpackhi_ps)(sums[0], sums[1]);
#ifdef __AVX512F__
    const Floats ab = _mm512_castps512_ps256(pairs), cd = _mm512_extractf32x8_ps(pairs, 1);
#else
    const Floats ab = pairs;
    const Floats cd = _mm256_unpacklo_ps(sums[2], sums[3]) + _mm256_unpackhi_ps(sums[2], sums[3]);
#endif
    const Floats abcd = _mm256_shuffle_ps(ab, cd, 0x44) + _mm256_shuffle_ps(ab, cd, 0xEE);
    return _mm256_castps256_ps128(abcd) + _mm256_extractf128_ps(abcd, 1);
}
