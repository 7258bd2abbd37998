// The loops' accumulator vectors, which hold the rows of one strip with AVX2 and of two with
// AVX-512. Each lane goes through the same arithmetic in both, so the results are bit-identical.
#pragma once

#include "simd.h"

#ifdef __AVX512F__

#define MM(operation) _mm512_##operation
using IntSums = __m512i;
using FloatSums = __m512;
constexpr int kStripsAVector = 2;

// This and `join` have a full mask only because GCC 12 warns about its own unmasked intrinsics.
INLINE FloatSums to_floats(IntSums sums) {
    return _mm512_maskz_cvtepi32_ps(0xFFFF, sums);
}

INLINE IntSums join(Ints low, Ints high) {
    return _mm512_maskz_inserti64x4(0xFF, _mm512_castsi256_si512(low), high, 1);
}

INLINE FloatSums join(Floats low, Floats high) {
    return _mm512_castsi512_ps(join(_mm256_castps_si256(low), _mm256_castps_si256(high)));
}

template <class OfStrip>
INLINE auto joined(int v, OfStrip of_strip) {
    return join(of_strip(2 * v), of_strip(2 * v + 1));
}

INLINE void store_rows(float* output, const int64_t* first_rows, int v, FloatSums sums) {
    _mm256_storeu_ps(output + first_rows[2 * v], _mm512_extractf32x8_ps(sums, 0));
    _mm256_storeu_ps(output + first_rows[2 * v + 1], _mm512_extractf32x8_ps(sums, 1));
}

#else

#define MM(operation) _mm256_##operation
using IntSums = Ints;
using FloatSums = Floats;
constexpr int kStripsAVector = 1;

INLINE FloatSums to_floats(IntSums sums) {
    return _mm256_cvtepi32_ps(sums);
}

template <class OfStrip>
INLINE auto joined(int v, OfStrip of_strip) {
    return of_strip(v);
}

INLINE void store_rows(float* output, const int64_t* first_rows, int v, FloatSums sums) {
    _mm256_storeu_ps(output + first_rows[v], sums);
}

#endif

// Vector `v` of a tile, from an expression for strip `s`.
#define JOINED(of_strip) joined(v, [&](int s) LAMBDA_INLINE { return of_strip; })

// Four bytes, in every lane.
INLINE IntSums broadcast(const void* from) {
    int32_t value;
    std::memcpy(&value, from, sizeof value);
    return MM(set1_epi32)(value);
}

// Assembly is used below because GCC, given the intrinsics, turns a long chain of integer additions
// into a tree, and copies and spills its partial sums. That costs a third of the speed.

// In each 16 bits: sum += code0 * value0 + code1 * value1, for unsigned codes and signed values.
INLINE void add_byte_products(IntSums& sum, IntSums codes, IntSums values) {
    IntSums products;
    asm volatile("vpmaddubsw %3, %2, %1; vpaddw %1, %0, %0"
                 : "+v"(sum), "=&v"(products)
                 : "v"(codes), "v"(values));
}

// For two strips, in each 16 bits: the products of two quads of codes with 8 values.
// Then in each 32 bits: sum += product0 * multiplier0 + product1 * multiplier1.
INLINE void add_wide_products(IntSums* sum, const IntSums* first, const IntSums* second,
                              const int8_t* values, const int16_t* multipliers) {
#ifdef __AVX512F__
    const IntSums products = _mm512_add_epi16(_mm512_maddubs_epi16(*first, broadcast(values)),
                                              _mm512_maddubs_epi16(*second, broadcast(values + 4)));
    *sum = _mm512_dpwssd_epi32(*sum, products, broadcast(multipliers));
#else
    using Four = const int8_t[4];
    Ints low, high, shared, spare;
    asm volatile(
        "vpbroadcastd %[values0], %[shared];"
        "vpmaddubsw %[shared], %[first0], %[low];"
        "vpmaddubsw %[shared], %[first1], %[high];"
        "vpbroadcastd %[values1], %[shared];"
        "vpmaddubsw %[shared], %[second0], %[spare];"
        "vpmaddubsw %[shared], %[second1], %[shared];"
        "vpaddw %[spare], %[low], %[low];"
        "vpaddw %[shared], %[high], %[high];"
        "vpbroadcastd %[multipliers], %[shared];"
        "vpmaddwd %[shared], %[low], %[low];"
        "vpmaddwd %[shared], %[high], %[high];"
        "vpaddd %[low], %[sum0], %[sum0];"
        "vpaddd %[high], %[sum1], %[sum1]"
        : [sum0] "+x"(sum[0]), [sum1] "+x"(sum[1]), [low] "=&x"(low), [high] "=&x"(high),
          [shared] "=&x"(shared), [spare] "=&x"(spare)
        : [first0] "x"(first[0]), [first1] "x"(first[1]), [second0] "x"(second[0]),
          [second1] "x"(second[1]), [values0] "m"(*reinterpret_cast<Four*>(values)),
          [values1] "m"(*reinterpret_cast<Four*>(values + 4)),
          [multipliers] "m"(*reinterpret_cast<Four*>(multipliers)));
#endif
}
