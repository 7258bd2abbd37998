// Vectors with a 32-bit lane for each row of a strip. Each lane goes through the same arithmetic
// with AVX2 and with AVX-512, so results are bit-identical.
#pragma once

#include "simd.h"
#include "strips.h"

#ifdef __AVX512F__

// GCC 12 warns about the undefined values in its own unmasked intrinsics.
#pragma GCC diagnostic ignored "-Wuninitialized"
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif

#define MM(operation) _mm512_##operation
using RowInts = __m512i;
using RowFloats = __m512;
constexpr int kRegisters = 32;

#else

#define MM(operation) _mm256_##operation
using RowInts = Ints;
using RowFloats = Floats;
constexpr int kRegisters = 16;

#endif

// One quantization block of each of a strip's rows. `at` is a byte's offset in a plain block.
struct Blocks {
    const uint8_t* first;

    INLINE const uint8_t* units(int at) const { return first + kStripRows * at; }

#ifdef __AVX512F__
    INLINE RowInts four_bytes(int at) const { return _mm512_loadu_si512(units(at)); }
    INLINE __m256i two_bytes(int at) const { return load(units(at)); }
    INLINE __m128i one_byte(int at) const { return load_128(units(at)); }
#else
    INLINE RowInts four_bytes(int at) const { return load(units(at)); }
    INLINE __m128i two_bytes(int at) const { return load_128(units(at)); }
    INLINE __m128i one_byte(int at) const { return load_64(units(at)); }
#endif

    INLINE RowFloats f16(int at) const { return MM(cvtph_ps)(two_bytes(at)); }
};

// The same 16 bytes for every four lanes, as `shuffle` takes its table and its indices.
INLINE RowInts repeat(__m128i bytes) {
#ifdef __AVX512F__
    return _mm512_broadcast_i32x4(bytes);
#else
    return _mm256_set_m128i(bytes, bytes);
#endif
}

// Four bytes, in every lane.
INLINE RowInts broadcast(const void* from) {
    int32_t value;
    std::memcpy(&value, from, sizeof value);
    return MM(set1_epi32)(value);
}

INLINE RowFloats to_floats(RowInts numbers) {
    return MM(cvtepi32_ps)(numbers);
}

// In each byte, the bits under `mask` after a shift to the right, or if negative to the left.
INLINE RowInts bits(RowInts bytes, int shift, int mask) {
    if (shift > 0) bytes = MM(srli_epi16)(bytes, shift);
    if (shift < 0) bytes = MM(slli_epi16)(bytes, -shift);
    return bytes & MM(set1_epi8)(mask);
}

INLINE RowInts shuffle(RowInts table, RowInts indices) {
    return MM(shuffle_epi8)(table, indices);
}

// Rearranges the four bytes of every lane by the four bytes of `indices`. Index 0x80 gives zero.
INLINE RowInts pick_bytes(RowInts lanes, uint32_t indices) {
    constexpr uint32_t kNext = 0x04040404;
    const __m128i four =
        _mm_setr_epi32(indices, indices + kNext, indices + 2 * kNext, indices + 3 * kNext);
    return shuffle(lanes, repeat(four));
}

// The f16 in the low or the high half of every lane.
INLINE RowFloats f16_in(RowInts lanes, int half) {
#ifdef __AVX512F__
    return _mm512_cvtph_ps(_mm512_cvtepi32_epi16(half ? _mm512_srli_epi32(lanes, 16) : lanes));
#else
    const __m128i order = _mm_setr_epi8(0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15);
    const Ints apart = _mm256_permute4x64_epi64(shuffle(lanes, repeat(order)), 0xD8);
    return _mm256_cvtph_ps(half ? _mm256_extracti128_si256(apart, 1)
                                : _mm256_castsi256_si128(apart));
#endif
}
