// The weight formats: how each is packed, and how it is decoded from a strip (see strips.h).
//
// `block` points at one quantization block of all 8 rows of a strip. A code is a quantized weight,
// and a quad is four consecutive codes of a row.
#pragma once

#include "simd.h"
#include "strips.h"

// The address of the 8 rows' units that start at byte `at` of the block.
INLINE const uint8_t* lanes(const uint8_t* block, int at) {
    return block + kStripRows * at;
}

INLINE Ints quads(const uint8_t* block, int at) {
    return load(lanes(block, at));
}

INLINE Floats f16_at(const uint8_t* block, int at) {
    return load_f16(lanes(block, at));
}

// Weights 4 * quad to 4 * quad + 3, of 32 stored in the low nibbles of 16 bytes and then the high.
INLINE Ints nibbles(const uint8_t* block, int at, int quad) {
    return bits(quads(block, at + 4 * (quad % 4)), 4 * (quad / 4), 0x0F);
}

// Indices for `shuffle` that pick the same bytes from every 32-bit lane. Index 0x80 gives zero.
INLINE Ints lane_bytes(uint32_t indices) {
    return _mm256_add_epi8(_mm256_set1_epi32(indices),
                           _mm256_setr_epi32(0, 0x04040404, 0x08080808, 0x0C0C0C0C, 0, 0x04040404,
                                             0x08080808, 0x0C0C0C0C));
}

INLINE Ints shuffle(Ints bytes, Ints indices) {
    return _mm256_shuffle_epi8(bytes, indices);
}

// The low 16 bits of every lane, and then the high.
INLINE Ints unzip(Ints pairs) {
    const __m128i order = _mm_setr_epi8(0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15);
    return _mm256_permute4x64_epi64(shuffle(pairs, _mm256_set_m128i(order, order)), 0xD8);
}

// ---- For the narrow loop: weight = scale * run_scale * (code - kOffset) - minimum ----
//
// A run is as many weights as can be summed in 16 bits. Each of two 16-bit sums covers half a run,
// so kRun / 2 * 127 * max |code - kOffset| must stay under 32768. A block has kMinimums minimums.
//
// `codes` returns four weights of each row: quad `quad` of part `part` of the block. The loop is
// unrolled over one part, since a whole block of 256 would overflow the CPU's micro-op cache.

// Blocks of 32 weights with one scale.
struct OneRun {
    static constexpr int kRun = 32, kPart = 32;
    static constexpr int kMinimums = 0;
    Floats scale;
    INLINE Ints run_scale(int, int) const { return _mm256_set1_epi16(1); }
};

struct Q4_0 : OneRun {  // f16 scale, 16 bytes of nibbles
    static constexpr Layout kLayout{32, 18, 4, 0, 2};
    static constexpr int kOffset = 8;
    INLINE void read_scales(const uint8_t* block) { scale = f16_at(block, 0); }
    static INLINE Ints codes(const uint8_t* block, int, int quad) {
        return nibbles(block, 2, quad);
    }
};

struct Q5_0 : OneRun {  // f16 scale, 32 fifth bits, 16 bytes of nibbles
    static constexpr Layout kLayout{32, 22, 4, 0, 2};
    static constexpr int kOffset = 16;
    INLINE void read_scales(const uint8_t* block) { scale = f16_at(block, 0); }
    static INLINE Ints codes(const uint8_t* block, int, int quad) {
        const Ints byte = shuffle(quads(block, 2), lane_bytes(0x01010101 * (quad / 2)));
        const Ints own_bit = byte & _mm256_set1_epi32(0x08040201u << 4 * (quad % 2));
        return nibbles(block, 6, quad) | _mm256_sign_epi8(sixteens(quad), own_bit);
    }
    // `_mm256_sign_epi8` negates where the tested bit is a byte's top bit, so that byte holds -16.
    static INLINE Ints sixteens(int quad) {
        return _mm256_set1_epi32(quad % 2 ? 0xF0101010 : 0x10101010);
    }
};

struct MXFP4 : OneRun {  // the scale's exponent, 16 bytes of 4-bit floats
    static constexpr Layout kLayout{32, 17, 4, 0, 1};
    static constexpr int kOffset = 12;
    // Codes are twice the FP4 value, so the scale is 2 ^ (exponent - 128). Exponents 0 and 1 give
    // subnormal scales.
    INLINE void read_scales(const uint8_t* block) {
        const Ints exponent = _mm256_cvtepu8_epi32(load_64(lanes(block, 0)));
        const Ints normal = _mm256_slli_epi32(_mm256_sub_epi32(exponent, _mm256_set1_epi32(1)), 23);
        const Ints subnormal = _mm256_sllv_epi32(_mm256_set1_epi32(1 << 21), exponent);
        const Ints small = _mm256_cmpgt_epi32(_mm256_set1_epi32(2), exponent);
        scale = _mm256_castsi256_ps(_mm256_blendv_epi8(normal, subnormal, small));
    }
    static INLINE Ints codes(const uint8_t* block, int, int quad) {
        const __m128i table = _mm_setr_epi8(12, 13, 14, 15, 16, 18, 20, 24,  //
                                            12, 11, 10, 9, 8, 6, 4, 0);
        return shuffle(_mm256_set_m128i(table, table), nibbles(block, 1, quad));
    }
};

// Blocks of 256 weights that open with two f16 scales and, in 12 bytes, a 6-bit scale and minimum
// for each 32 weights.
template <int kRunLength>
struct WithMinimums {
    static constexpr int kRun = kRunLength, kPart = 64;
    static constexpr int kOffset = 0;
    static constexpr int kMinimums = 8;
    Floats scale, minimum_scale;
    Ints scales[8], minimum_pairs[4];  // as 16-bit numbers

    INLINE void read_scales(const uint8_t* block) {
        const Ints both = unzip(quads(block, 0));
        scale = _mm256_cvtph_ps(_mm256_castsi256_si128(both));
        minimum_scale = _mm256_cvtph_ps(_mm256_extracti128_si256(both, 1));
        const Ints a = quads(block, 4), b = quads(block, 8), c = quads(block, 12);
        const Ints scale_bytes[2] = {bits(a, 0, 0x3F), bits(c, 0, 0x0F) | bits(a, 2, 0x30)};
        const Ints minimum_bytes[2] = {bits(b, 0, 0x3F), bits(c, 4, 0x0F) | bits(b, 2, 0x30)};
        UNROLL for (int i = 0; i < 8; i++) {
            scales[i] = shuffle(scale_bytes[i / 4], lane_bytes(0x80008000 + 0x00010001 * (i % 4)));
        }
        UNROLL for (int i = 0; i < 4; i++) {
            const Ints two = lane_bytes(0x80018000 + 0x00020002 * (i % 2));
            minimum_pairs[i] = shuffle(minimum_bytes[i / 2], two);
        }
    }
    INLINE Ints run_scale(int part, int run) const { return scales[2 * part + run * kRun / 32]; }
    // A part's 32 bytes hold 32 weights in their low nibbles and the next 32 in the high.
    static INLINE Ints low_bits(const uint8_t* block, int at, int part, int quad) {
        return bits(quads(block, at + 32 * part + 4 * (quad % 8)), 4 * (quad / 8), 0x0F);
    }
};

struct Q4_K : WithMinimums<32> {  // then 128 bytes of nibbles
    static constexpr Layout kLayout{256, 144, 4};
    static INLINE Ints codes(const uint8_t* block, int part, int quad) {
        return low_bits(block, 16, part, quad);
    }
};

struct Q5_K : WithMinimums<16> {  // then 32 bytes of fifth bits, 128 of nibbles
    static constexpr Layout kLayout{256, 176, 4};
    static INLINE Ints codes(const uint8_t* block, int part, int quad) {
        const Ints fifths = _mm256_srli_epi16(quads(block, 16 + 4 * (quad % 8)), 2 * part);
        return low_bits(block, 48, part, quad) | bits(fifths, quad / 8 - 4, 0x10);
    }
};

struct Q6_K {  // 128 bytes of nibbles, 64 of top bits, 16 signed run scales, f16 scale
    static constexpr Layout kLayout{256, 210, 4, 208, 2};
    static constexpr int kRun = 16, kPart = 128;
    static constexpr int kOffset = 32;
    static constexpr int kMinimums = 0;
    Floats scale;
    const uint8_t* run_scales;

    INLINE void read_scales(const uint8_t* block) {
        scale = f16_at(block, 208);
        run_scales = lanes(block, 192);
    }
    INLINE Ints run_scale(int part, int run) const {
        const Ints four = load(run_scales + kStripRows * (8 * part + run / 4 * 4));
        return _mm256_srai_epi16(shuffle(four, lane_bytes(0x01010101 * (run % 4))), 8);
    }
    static INLINE Ints codes(const uint8_t* block, int part, int quad) {
        const int quarter = quad / 8;
        const Ints low = quads(block, 64 * part + 4 * (quad % 16));
        const Ints high = quads(block, 128 + 32 * part + 4 * (quad % 8));
        return bits(low, 4 * (quarter / 2), 0x0F) | bits(high, 2 * quarter - 4, 0x30);
    }
};

// Blocks of 256 weights in runs of 16. A part's 32 bytes hold the two low bits of 128 weights: the
// first 32 in bits 0 and 1, the next 32 in bits 2 and 3, and so on.
struct TwoLowBits {
    static constexpr int kRun = 16, kPart = 128;
    Floats scale;
    Ints scale_bytes[4];  // of the 16 runs, signed

    INLINE Ints run_scale(int part, int run) const {
        const Ints four = scale_bytes[2 * part + run / 4];
        return _mm256_srai_epi16(shuffle(four, lane_bytes(0x01010101 * (run % 4))), 8);
    }
    static INLINE Ints low_bits(const uint8_t* block, int at, int part, int quad) {
        return bits(quads(block, at + 32 * part + 4 * (quad % 8)), 2 * (quad / 8), 0x03);
    }
};

struct Q2_K : TwoLowBits {  // 16 bytes of a 4-bit scale and minimum, 64 of codes, two f16 scales
    static constexpr Layout kLayout{256, 84, 4};
    static constexpr int kOffset = 0, kMinimums = 16;
    Floats minimum_scale;
    Ints minimum_pairs[8];  // as 16-bit numbers

    INLINE void read_scales(const uint8_t* block) {
        const Ints both = unzip(quads(block, 80));
        scale = _mm256_cvtph_ps(_mm256_castsi256_si128(both));
        minimum_scale = _mm256_cvtph_ps(_mm256_extracti128_si256(both, 1));
        UNROLL for (int i = 0; i < 4; i++) {
            const Ints four = quads(block, 4 * i), minimums = bits(four, 4, 0x0F);
            scale_bytes[i] = bits(four, 0, 0x0F);
            minimum_pairs[2 * i] = shuffle(minimums, lane_bytes(0x80018000));
            minimum_pairs[2 * i + 1] = shuffle(minimums, lane_bytes(0x80038002));
        }
    }
    static INLINE Ints codes(const uint8_t* block, int part, int quad) {
        return low_bits(block, 16, part, quad);
    }
};

struct Q3_K : TwoLowBits {  // 32 bytes of third bits, 64 of low bits, 12 of 6-bit scales, f16 scale
    static constexpr Layout kLayout{256, 110, 4, 108, 2};
    static constexpr int kOffset = 4, kMinimums = 0;

    INLINE void read_scales(const uint8_t* block) {
        scale = f16_at(block, 108);
        UNROLL for (int i = 0; i < 4; i++) {
            const Ints low = bits(quads(block, 96 + 4 * (i % 2)), 4 * (i / 2), 0x0F);
            const Ints high = bits(quads(block, 104), 2 * i - 4, 0x30);
            scale_bytes[i] = _mm256_sub_epi8(low | high, _mm256_set1_epi8(32));
        }
    }
    static INLINE Ints codes(const uint8_t* block, int part, int quad) {
        const Ints thirds = _mm256_srli_epi16(quads(block, 4 * (quad % 8)), 4 * part);
        return low_bits(block, 32, part, quad) | bits(thirds, quad / 8 - 2, 0x04);
    }
};

// ---- For the wide loop: weight = scale * (code - kOffset), with a scale for each run of 32 ----

struct Q8_0 {  // f16 scale, 32 signed bytes
    static constexpr Layout kLayout{32, 34, 4, 0, 2};
    static constexpr int kOffset = 128;
    static INLINE Floats scale(const uint8_t* block, int) { return f16_at(block, 0); }
    static INLINE Ints codes(const uint8_t* block, int, int quad) {
        return quads(block, 2 + 4 * quad) ^ _mm256_set1_epi8(-128);
    }
};

// Nibbles that start at byte kAt and index a table of 16 non-linear levels.
template <int kAt>
struct Levels {
    static constexpr int kOffset = 127;
    static INLINE Ints codes(const uint8_t* block, int run, int quad) {
        alignas(16) static constexpr uint8_t kLevels[16] = {0,   23,  44,  62,  78,  92,  105, 117,
                                                            128, 140, 152, 165, 180, 196, 216, 240};
        const Ints table = _mm256_broadcastsi128_si256(load_128(kLevels));
        return shuffle(table, nibbles(block, kAt + 16 * run, quad));
    }
};

struct IQ4_NL : Levels<2> {  // f16 scale, 16 bytes of nibbles
    static constexpr Layout kLayout{32, 18, 4, 0, 2};
    static INLINE Floats scale(const uint8_t* block, int) { return f16_at(block, 0); }
};

struct IQ4_XS : Levels<8> {  // f16 scale, 8 run scales as 2 top bits and 4 low, 128 of nibbles
    static constexpr Layout kLayout{256, 136, 4};
    static INLINE Floats scale(const uint8_t* block, int run) {
        const Ints top = _mm256_srli_epi32(quads(block, 0), 12 + 2 * run) & _mm256_set1_epi32(0x30);
        const Ints low = _mm256_srli_epi32(quads(block, 4), 4 * run) & _mm256_set1_epi32(0x0F);
        const Ints centred = _mm256_sub_epi32(top | low, _mm256_set1_epi32(32));
        const Floats outer = _mm256_cvtph_ps(_mm256_castsi256_si128(unzip(quads(block, 0))));
        return outer * _mm256_cvtepi32_ps(centred);
    }
};

// ---- For the float loop ----

struct F32 {
    static constexpr Layout kLayout{1, 4, 4};
    static INLINE Floats values(const uint8_t* block) {
        return _mm256_castsi256_ps(quads(block, 0));
    }
};

struct F16 {
    static constexpr Layout kLayout{1, 2, 2};
    static INLINE Floats values(const uint8_t* block) { return f16_at(block, 0); }
};

struct BF16 {
    static constexpr Layout kLayout{1, 2, 2};
    static INLINE Floats values(const uint8_t* block) {
        const Ints wide = _mm256_cvtepu16_epi32(load_128(lanes(block, 0)));
        return _mm256_castsi256_ps(_mm256_slli_epi32(wide, 16));
    }
};
