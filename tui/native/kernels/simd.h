// Short names for the AVX2 operations that every kernel uses.
#pragma once

#include <immintrin.h>

#include <cstdint>
#include <cstring>

#define INLINE inline __attribute__((always_inline))
#define LAMBDA_INLINE __attribute__((always_inline))
#ifdef __SANITIZE_ADDRESS__  // whose checks would take minutes to compile in unrolled loops
#define UNROLL
#else
#define UNROLL _Pragma("GCC unroll 64")
#endif

using Ints = __m256i;
using Floats = __m256;

INLINE Ints load(const void* from) {
    return _mm256_loadu_si256(static_cast<const Ints*>(from));
}

INLINE __m128i load_128(const void* from) {
    return _mm_loadu_si128(static_cast<const __m128i*>(from));
}

INLINE __m128i load_64(const void* from) {
    return _mm_loadl_epi64(static_cast<const __m128i*>(from));
}

INLINE void store(void* to, Ints values) {
    _mm256_storeu_si256(static_cast<Ints*>(to), values);
}

INLINE Floats load_f16(const void* from) {
    return _mm256_cvtph_ps(load_128(from));
}

// In assembly, because GCC removes a loop that does nothing but `__builtin_prefetch`.
INLINE void prefetch(const void* address) {
    asm volatile("prefetcht0 (%0)" : : "r"(address));
}

// A compiler barrier that frees registers for the innermost accumulators: rarely used values stay
// in memory, and earlier loads are repeated instead of being kept in registers.
INLINE void keep_in_memory(const void* values) {
    asm volatile("" : : "r"(values) : "memory");
}

INLINE float largest(Floats values) {
    __m128 best = _mm_max_ps(_mm256_castps256_ps128(values), _mm256_extractf128_ps(values, 1));
    best = _mm_max_ps(best, _mm_movehl_ps(best, best));
    return _mm_cvtss_f32(_mm_max_ss(best, _mm_movehdup_ps(best)));
}

constexpr int64_t divide_up(int64_t value, int64_t divisor) {
    return (value + divisor - 1) / divisor;
}
