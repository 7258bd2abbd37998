// The loops' integer multiply-adds, with and without VNNI. They are exact, so both give one result.
//
// Assembly is used because GCC, given the intrinsics, turns a long chain of integer additions into
// a tree, and copies and spills its partial sums. That costs a third of the speed.
#pragma once

#include "rows.h"

#if defined(__AVX512VNNI__)
#define VNNI(instruction) instruction
#elif defined(__AVXVNNI__)
#define VNNI(instruction) "%{vex%} " instruction
#endif

// In each 32 bits: sum += a0 * b0 + a1 * b1, for 16-bit numbers.
INLINE void add_pair_products(RowInts& sum, RowInts a, RowInts b) {
#ifdef VNNI
    asm(VNNI("vpdpwssd %2, %1, %0") : "+v"(sum) : "v"(a), "vm"(b));
#else
    sum = MM(add_epi32)(sum, MM(madd_epi16)(a, b));
#endif
}

// A run sum adds up products of unsigned codes and signed values. With VNNI it is one 32-bit
// number in each lane. Without, it is two 16-bit numbers, each for half of the products.
#ifdef VNNI

constexpr bool kRunSumsAre32Bits = true;

INLINE void add_byte_products(RowInts& sum, RowInts codes, RowInts values) {
    asm volatile(VNNI("vpdpbusd %2, %1, %0") : "+v"(sum) : "v"(codes), "v"(values));
}

INLINE RowInts byte_products(RowInts codes, RowInts values) {
    RowInts sum = {};
    add_byte_products(sum, codes, values);
    return sum;
}

INLINE RowInts run_total(RowInts sum) {
    return sum;
}

INLINE RowInts run_total(RowInts sum, RowInts factor) {
    return MM(mullo_epi32)(sum, factor);
}

// One byte of every lane, as a factor for `run_total`.
INLINE RowInts unsigned_factor(RowInts lanes, int byte) {
    return pick_bytes(lanes, 0x80808000 + byte);
}

INLINE RowInts signed_factor(RowInts lanes, int byte) {
    return MM(srai_epi32)(pick_bytes(lanes, 0x01010101 * byte), 24);
}

#else

constexpr bool kRunSumsAre32Bits = false;

INLINE void add_byte_products(RowInts& sum, RowInts codes, RowInts values) {
    RowInts products;
    asm volatile("vpmaddubsw %3, %2, %1; vpaddw %1, %0, %0"
                 : "+v"(sum), "=&v"(products)
                 : "v"(codes), "v"(values));
}

INLINE RowInts byte_products(RowInts codes, RowInts values) {
    return MM(maddubs_epi16)(codes, values);
}

INLINE RowInts run_total(RowInts sum, RowInts factor = MM(set1_epi16)(1)) {
    return MM(madd_epi16)(sum, factor);
}

INLINE RowInts unsigned_factor(RowInts lanes, int byte) {
    return pick_bytes(lanes, 0x80008000 + 0x00010001 * byte);
}

INLINE RowInts signed_factor(RowInts lanes, int byte) {
    return MM(srai_epi16)(pick_bytes(lanes, 0x01010101 * byte), 8);
}

#endif

// For two vectors, in each 16 bits: the products of two quads of codes with 8 values.
// Then in each 32 bits: sum += product0 * multiplier0 + product1 * multiplier1.
INLINE void add_wide_products(RowInts* sum, const RowInts* first, const RowInts* second,
                              const int8_t* values, const int16_t* multipliers) {
    using Four = const int8_t[4];
    RowInts low, high, shared, spare;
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
#ifdef VNNI
        VNNI("vpdpwssd %[shared], %[low], %[sum0];") VNNI("vpdpwssd %[shared], %[high], %[sum1]")
#else
        "vpmaddwd %[shared], %[low], %[low];"
        "vpmaddwd %[shared], %[high], %[high];"
        "vpaddd %[low], %[sum0], %[sum0];"
        "vpaddd %[high], %[sum1], %[sum1]"
#endif
        : [sum0] "+v"(sum[0]), [sum1] "+v"(sum[1]), [low] "=&v"(low), [high] "=&v"(high),
          [shared] "=&v"(shared), [spare] "=&v"(spare)
        : [first0] "v"(first[0]), [first1] "v"(first[1]), [second0] "v"(second[0]),
          [second1] "v"(second[1]), [values0] "m"(*reinterpret_cast<Four*>(values)),
          [values1] "m"(*reinterpret_cast<Four*>(values + 4)),
          [multipliers] "m"(*reinterpret_cast<Four*>(multipliers)));
}
