// The weight formats: how each is packed, and how it is decoded from its strips (see strips.h).
//
// A code is a quantized weight, and a quad is four consecutive codes of a row.
#pragma once

#include "sums.h"

// Weights 4 * quad to 4 * quad + 3, of 32 stored in the low nibbles of 16 bytes and then the high.
INLINE RowInts nibbles(Blocks blocks, int at, int quad) {
    return bits(blocks.four_bytes(at + 4 * (quad % 4)), 4 * (quad / 4), 0x0F);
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
    RowFloats scale;
};

struct Q4_0 : OneRun {  // f16 scale, 16 bytes of nibbles
    static constexpr Layout kLayout{32, 18, 4, 0, 2};
    static constexpr int kOffset = 8;
    INLINE void read_scales(Blocks blocks) { scale = blocks.f16(0); }
    static INLINE RowInts codes(Blocks blocks, int, int quad) { return nibbles(blocks, 2, quad); }
};

struct Q5_0 : OneRun {  // f16 scale, 32 fifth bits, 16 bytes of nibbles
    static constexpr Layout kLayout{32, 22, 4, 0, 2};
    static constexpr int kOffset = 16;
    INLINE void read_scales(Blocks blocks) { scale = blocks.f16(0); }
    static INLINE RowInts codes(Blocks blocks, int, int quad) {
        const RowInts byte = pick_bytes(blocks.four_bytes(2), 0x01010101 * (quad / 2));
        const RowInts own_bit = MM(set1_epi32)(0x08040201u << 4 * (quad % 2));
        const RowInts low = nibbles(blocks, 6, quad);
#ifdef __AVX512F__
        const __mmask64 is_set = _mm512_test_epi8_mask(byte, own_bit);
        return _mm512_mask_add_epi8(low, is_set, low, _mm512_set1_epi8(16));
#else
        // `_mm256_sign_epi8` negates where the tested bit is a byte's top bit, so that one has -16.
        const Ints sixteens = _mm256_set1_epi32(quad % 2 ? 0xF0101010 : 0x10101010);
        return low | _mm256_sign_epi8(sixteens, byte & own_bit);
#endif
    }
};

struct MXFP4 : OneRun {  // the scale's exponent, 16 bytes of 4-bit floats
    static constexpr Layout kLayout{32, 17, 4, 0, 1};
    static constexpr int kOffset = 12;
    // Codes are twice the FP4 value, so the scale is 2 ^ (exponent - 128). Exponents 0 and 1 give
    // subnormal scales, whose bits are more than those of `normal`.
    INLINE void read_scales(Blocks blocks) {
        const RowInts exponent = MM(cvtepu8_epi32)(blocks.one_byte(0)), one = MM(set1_epi32)(1);
        const RowInts normal = MM(slli_epi32)(MM(sub_epi32)(exponent, one), 23);
        const RowInts subnormal =
            MM(sllv_epi32)(MM(set1_epi32)(1 << 21), MM(min_epi32)(exponent, one));
        scale = reinterpret_cast<RowFloats>(MM(max_epi32)(normal, subnormal));
    }
    static INLINE RowInts codes(Blocks blocks, int, int quad) {
        const __m128i table = _mm_setr_epi8(12, 13, 14, 15, 16, 18, 20, 24,  //
                                            12, 11, 10, 9, 8, 6, 4, 0);
        return shuffle(repeat(table), nibbles(blocks, 1, quad));
    }
};

// Bytes 0 and 1, or 2 and 3, of every lane as two 16-bit numbers.
INLINE RowInts byte_pair(RowInts lanes, int pair) {
    return pick_bytes(lanes, 0x80018000 + 0x00020002 * pair);
}

// Blocks of 256 weights that open with two f16 scales and, in 12 bytes, a 6-bit scale and minimum
// for each 32 weights.
template <int kRunLength>
struct WithMinimums {
    static constexpr int kRun = kRunLength, kPart = 64;
    static constexpr int kOffset = 0;
    static constexpr int kMinimums = 8;
    RowFloats scale, minimum_scale;
    RowInts scales[8], minimum_pairs[4];

    INLINE void read_scales(Blocks blocks) {
        scale = f16_in(blocks.four_bytes(0), 0);
        minimum_scale = f16_in(blocks.four_bytes(0), 1);
        const RowInts a = blocks.four_bytes(4), b = blocks.four_bytes(8), c = blocks.four_bytes(12);
        const RowInts scale_bytes[2] = {bits(a, 0, 0x3F), bits(c, 0, 0x0F) | bits(a, 2, 0x30)};
        const RowInts minimum_bytes[2] = {bits(b, 0, 0x3F), bits(c, 4, 0x0F) | bits(b, 2, 0x30)};
        UNROLL for (int i = 0; i < 8; i++) scales[i] = unsigned_factor(scale_bytes[i / 4], i % 4);
        UNROLL for (int i = 0; i < 4; i++) minimum_pairs[i] =
            byte_pair(minimum_bytes[i / 2], i % 2);
    }
    INLINE RowInts run_scale(int part, int run) const { return scales[2 * part + run * kRun / 32]; }
    // A part's 32 bytes hold 32 weights in their low nibbles and the next 32 in the high.
    static INLINE RowInts low_bits(Blocks blocks, int at, int part, int quad) {
        return bits(blocks.four_bytes(at + 32 * part + 4 * (quad % 8)), 4 * (quad / 8), 0x0F);
    }
};

struct Q4_K : WithMinimums<32> {  // then 128 bytes of nibbles
    static constexpr Layout kLayout{256, 144, 4};
    static INLINE RowInts codes(Blocks blocks, int part, int quad) {
        return low_bits(blocks, 16, part, quad);
    }
};

// Then 32 bytes of fifth bits, and 128 of nibbles.
struct Q5_K : WithMinimums<kRunSumsAre32Bits ? 32 : 16> {
    static constexpr Layout kLayout{256, 176, 4};
    static INLINE RowInts codes(Blocks blocks, int part, int quad) {
        const RowInts fifths = MM(srli_epi16)(blocks.four_bytes(16 + 4 * (quad % 8)), 2 * part);
        return low_bits(blocks, 48, part, quad) | bits(fifths, quad / 8 - 4, 0x10);
    }
};

// Blocks of 256 weights in runs of 16.
template <int kPartLength>
struct SixteenRuns {
    static constexpr int kRun = 16, kPart = kPartLength;
    RowFloats scale;
    RowInts scale_bytes[4];  // of the 16 runs, signed

    INLINE RowInts run_scale(int part, int run) const {
        return signed_factor(scale_bytes[kPart / 64 * part + run / 4], run % 4);
    }
    // 32 bytes hold two bits of each of 128 weights: the first 32 weights in bits 0 and 1, the
    // next 32 in bits 2 and 3, and so on. They are returned in bits `to` and `to` + 1.
    static INLINE RowInts two_bits(Blocks blocks, int at, int part, int quad, int to) {
        const RowInts bytes = blocks.four_bytes(at + 32 * part + 4 * (quad % 8));
        return bits(bytes, 2 * (quad / 8) - to, 0x03 << to);
    }
};

// 16 bytes of a 4-bit scale and minimum, 64 of codes, two f16 scales.
struct Q2_K : SixteenRuns<128> {
    static constexpr Layout kLayout{256, 84, 4};
    static constexpr int kOffset = 0, kMinimums = 16;
    RowFloats minimum_scale;
    RowInts minimum_pairs[8];

    INLINE void read_scales(Blocks blocks) {
        scale = f16_in(blocks.four_bytes(80), 0);
        minimum_scale = f16_in(blocks.four_bytes(80), 1);
        UNROLL for (int i = 0; i < 4; i++) {
            const RowInts four = blocks.four_bytes(4 * i), minimums = bits(four, 4, 0x0F);
            scale_bytes[i] = bits(four, 0, 0x0F);
            minimum_pairs[2 * i] = byte_pair(minimums, 0);
            minimum_pairs[2 * i + 1] = byte_pair(minimums, 1);
        }
    }
    static INLINE RowInts codes(Blocks blocks, int part, int quad) {
        return two_bits(blocks, 16, part, quad, 0);
    }
};

// 32 bytes of third bits, 64 of low, 12 of 6-bit scales, f16 scale.
struct Q3_K : SixteenRuns<128> {
    static constexpr Layout kLayout{256, 110, 4, 108, 2};
    static constexpr int kOffset = 4, kMinimums = 0;

    INLINE void read_scales(Blocks blocks) {
        scale = blocks.f16(108);
        UNROLL for (int i = 0; i < 4; i++) {
            const RowInts low = bits(blocks.four_bytes(96 + 4 * (i % 2)), 4 * (i / 2), 0x0F);
            const RowInts high = bits(blocks.four_bytes(104), 2 * i - 4, 0x30);
            scale_bytes[i] = MM(sub_epi8)(low | high, MM(set1_epi8)(32));
        }
    }
    static INLINE RowInts codes(Blocks blocks, int part, int quad) {
        const RowInts thirds = MM(srli_epi16)(blocks.four_bytes(4 * (quad % 8)), 4 * part);
        return two_bits(blocks, 32, part, quad, 0) | bits(thirds, quad / 8 - 2, 0x04);
    }
};

// Once regrouped (see six_bits.h): f16 scale, 16 bytes of run scales, 192 of codes.
struct Q6_K : SixteenRuns<64> {
    static constexpr Layout kLayout{256, 210, 4, 208, 2, true};
    static constexpr int kOffset = 32, kMinimums = 0;

    INLINE void read_scales(Blocks blocks) {
        scale = blocks.f16(0);
        UNROLL for (int i = 0; i < 4; i++) scale_bytes[i] = blocks.four_bytes(2 + 4 * i);
    }
    static INLINE RowInts codes(Blocks blocks, int part, int quad) {
        const auto word = [&](int i) LAMBDA_INLINE {
            return blocks.four_bytes(18 + 48 * part + 12 * (quad / 4) + 4 * i);
        };
        if (quad % 4 < 3) return bits(word(quad % 4), 0, 0x3F);
        return bits(word(0), 6, 0x03) | bits(word(1), 4, 0x0C) | bits(word(2), 2, 0x30);
    }
};

// ---- For the wide loop: weight = scale * (code - kOffset), with a scale for each run of 32 ----

struct Q8_0 {  // f16 scale, 32 signed bytes
    static constexpr Layout kLayout{32, 34, 4, 0, 2};
    static constexpr int kOffset = 128;
    static INLINE RowFloats scale(Blocks blocks, int) { return blocks.f16(0); }
    static INLINE RowInts codes(Blocks blocks, int, int quad) {
        return blocks.four_bytes(2 + 4 * quad) ^ MM(set1_epi8)(-128);
    }
};

// Nibbles that start at byte kAt and index a table of 16 non-linear levels.
template <int kAt>
struct Levels {
    static constexpr int kOffset = 127;
    static INLINE RowInts codes(Blocks blocks, int run, int quad) {
        alignas(16) static constexpr uint8_t kLevels[16] = {0,   23,  44,  62,  78,  92,  105, 117,
                                                            128, 140, 152, 165, 180, 196, 216, 240};
        return shuffle(repeat(load_128(kLevels)), nibbles(blocks, kAt + 16 * run, quad));
    }
};

struct IQ4_NL : Levels<2> {  // f16 scale, 16 bytes of nibbles
    static constexpr Layout kLayout{32, 18, 4, 0, 2};
    static INLINE RowFloats scale(Blocks blocks, int) { return blocks.f16(0); }
};

struct IQ4_XS : Levels<8> {  // f16 scale, 8 run scales as 2 top bits and 4 low, 128 of nibbles
    static constexpr Layout kLayout{256, 136, 4};
    static INLINE RowFloats scale(Blocks blocks, int run) {
        const RowInts first = blocks.four_bytes(0);
        const RowInts top = MM(srli_epi32)(first, 12 + 2 * run) & MM(set1_epi32)(0x30);
        const RowInts low = MM(srli_epi32)(blocks.four_bytes(4), 4 * run) & MM(set1_epi32)(0x0F);
        return f16_in(first, 0) * to_floats(MM(sub_epi32)(top | low, MM(set1_epi32)(32)));
    }
};

// ---- For the float loop ----

struct F32 {
    static constexpr Layout kLayout{1, 4, 4};
    static INLINE RowFloats values(Blocks blocks) {
        return reinterpret_cast<RowFloats>(blocks.four_bytes(0));
    }
};

struct F16 {
    static constexpr Layout kLayout{1, 2, 2};
    static INLINE RowFloats values(Blocks blocks) { return blocks.f16(0); }
};

struct BF16 {
    static constexpr Layout kLayout{1, 2, 2};
    static INLINE RowFloats values(Blocks blocks) {
        const RowInts wide = MM(cvtepu16_epi32)(blocks.two_bytes(0));
        return reinterpret_cast<RowFloats>(MM(slli_epi32)(wide, 16));
    }
};
