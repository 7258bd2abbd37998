// Regrouping the codes of a Q6_K block while it is packed.
//
// In a file, a code's low four bits and its top two lie in different bytes, and each byte serves
// several runs. Regrouped, a run of 16 codes is three words of four bytes. The low six bits of
// their bytes are the run's first three quads, and their top two bits make up the fourth. That
// takes half the instructions to decode. The scales move from the block's end to its start, where
// they are needed, so that memory is read in order. `Word` is one row's four bytes, or a vector of
// several rows'.
#pragma once

#include "simd.h"

namespace six_bits {

constexpr int kWords = 48, kCodeBytes = 4 * kWords, kRunScaleBytes = 16, kScaleBytes = 2;
constexpr int kCodesAt = kScaleBytes + kRunScaleBytes;  // once regrouped

// The bits under `mask` of each byte, moved from bit `from` to bit `to`.
template <class Word>
INLINE Word moved(Word word, int from, int to, uint32_t mask) {
    return (from > to ? word >> (from - to) : word << (to - from)) & (mask << to) * 0x01010101u;
}

// Where a file has a quad's bits.
struct Place {
    int low_word, low_bit, top_word, top_bit;

    constexpr explicit Place(int quad)
        : low_word(quad / 32 * 16 + quad % 16),
          low_bit(quad % 32 / 16 * 4),
          top_word(32 + quad / 32 * 8 + quad % 8),
          top_bit(quad % 32 / 8 * 2) {}
};

template <class Word>
INLINE void regroup(const Word* plain, Word* regrouped) {
    const auto codes = [&](int quad) LAMBDA_INLINE {
        const Place at(quad);
        return moved(plain[at.low_word], at.low_bit, 0, 15) |
               moved(plain[at.top_word], at.top_bit, 4, 3);
    };
    UNROLL for (int word = 0; word < kWords; word++) {
        const int first = word / 3 * 4, i = word % 3;
        regrouped[word] = codes(first + i) | moved(codes(first + 3), 2 * i, 6, 3);
    }
}

// `plain` must start as zeros.
INLINE void restore(const uint32_t* regrouped, uint32_t* plain) {
    UNROLL for (int quad = 0; quad < 64; quad++) {
        const uint32_t* run = regrouped + quad / 4 * 3;
        const uint32_t codes =
            quad % 4 < 3 ? run[quad % 4]
                         : moved(run[0], 6, 0, 3) | moved(run[1], 6, 2, 3) | moved(run[2], 6, 4, 3);
        const Place at(quad);
        plain[at.low_word] |= moved(codes, 0, at.low_bit, 15);
        plain[at.top_word] |= moved(codes, 4, at.top_bit, 3);
    }
}

}  // namespace six_bits
