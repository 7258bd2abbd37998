// The three inner loops. Each multiplies one tile by a group of T tokens, with the 16 x T sums in
// registers: a weight is decoded once, and an activation is broadcast to all the rows.
//
// A token's sums never meet another's. Those in integers are exact, and those in floats add the
// blocks from first to last. So an output is the same whatever group its token is in.
//
// `ahead.next()` is called once for each 64 bytes of the tile, to fetch memory for what follows.
#pragma once

#include "formats.h"
#include "inputs.h"

#define EACH_HALF UNROLL for (int half = 0; half < 2; half++)
#define EACH_TOKEN UNROLL for (int t = 0; t < T; t++)

// Calls `ahead.next()` as often as is due in part `part` of `parts` of a block.
template <class Format, class Ahead>
INLINE void fetch_share(Ahead& ahead, int part, int parts) {
    constexpr int kLines = divide_up(kTileRows * Format::kLayout.block_bytes, 64);
    UNROLL for (int line = kLines * part / parts; line < kLines * (part + 1) / parts; line++) {
        ahead.next();
    }
    // A block that ends within a line has been fetched for too generously.
    if (part == parts - 1) ahead.go_back(64 * kLines - kTileRows * Format::kLayout.block_bytes);
}

// Codes of up to 6 bits, times activations of 8. For each row and token:
//
//     for block:  total = 0
//         for run:  total += run_scale * sum((code - offset) * value)
//         out += step * (scale * total - minimum_scale * sum(minimum * sum of its 32 values))
template <class Format>
struct ByteLoop : Format {
    using Input = ByteInput<Format>;
    static constexpr int kMostTokens = 5;
    static constexpr int kSize = Format::kLayout.block_size;

    static size_t input_bytes(int64_t columns) { return columns / kSize * sizeof(Input); }

    static void prepare(const float* from, int64_t columns, void* input) {
        for (int64_t b = 0; b < columns / kSize; b++) {
            static_cast<Input*>(input)[b].round(from + b * kSize);
        }
    }

    template <int T, class Ahead>
    static INLINE void multiply(const uint8_t* block, int64_t columns, const void* const* inputs,
                                float* const* outputs, Ahead& ahead) {
        constexpr int kQuads = Format::kRun / 4;
        Floats out[T][2] = {};
        for (int64_t b = 0; b < columns / kSize; b++) {
            const Input* in[T];
            EACH_TOKEN in[t] = static_cast<const Input*>(inputs[t]) + b;
            Format scales[2];
            EACH_HALF scales[half].read_scales(block, half);
            Ints total[T][2];
            UNROLL for (int run = 0; run < kSize / Format::kRun; run++) {
                Ints sum[T][2] = {};  // these may wrap round on the way: only the result must fit
                if constexpr (Format::kOffset != 0) {
                    EACH_TOKEN EACH_HALF sum[t][half] = broadcast(in[t]->starts[run]);
                }
                UNROLL for (int i = 0; i < kQuads; i++) {
                    const int quad = run * kQuads + i;
                    fetch_share<Format>(ahead, quad, kSize / 4);
                    Ints codes[2];
                    EACH_HALF codes[half] = Format::codes(block, half, quad);
                    EACH_TOKEN {
                        const Ints values = broadcast(in[t]->values + 4 * quad);
                        EACH_HALF {
                            if (i == 0 && Format::kOffset == 0) {
                                sum[t][half] = _mm256_maddubs_epi16(codes[half], values);
                            } else {
                                add_byte_products(sum[t][half], codes[half], values);
                            }
                        }
                    }
                }
                EACH_HALF {
                    const Ints run_scale = scales[half].run_scale(run);
                    EACH_TOKEN {
                        const Ints scaled = _mm256_madd_epi16(sum[t][half], run_scale);
                        total[t][half] = run ? _mm256_add_epi32(total[t][half], scaled) : scaled;
                    }
                }
                keep_in_memory(out);
                if constexpr (kSize > Format::kRun) keep_in_memory(total), keep_in_memory(scales);
            }
            EACH_HALF EACH_TOKEN {
                Floats value = scales[half].scale * _mm256_cvtepi32_ps(total[t][half]);
                if constexpr (Format::kMinimums) {
                    const Floats minimums = weighted_minimums(scales[half], *in[t]);
                    value = _mm256_fnmadd_ps(scales[half].minimum_scale, minimums, value);
                }
                out[t][half] = _mm256_fmadd_ps(value, _mm256_set1_ps(in[t]->step), out[t][half]);
            }
            block += kTileRows * Format::kLayout.block_bytes;
        }
        EACH_TOKEN EACH_HALF _mm256_storeu_ps(outputs[t] + 8 * half, out[t][half]);
    }

    static INLINE Floats weighted_minimums(const Format& scales, const Input& input) {
        Ints total = {};
        UNROLL for (int pair = 0; pair < 4; pair++) {
            const Ints sums = broadcast(input.sums + 2 * pair);
            total = _mm256_add_epi32(total, _mm256_madd_epi16(scales.minimum_pair(pair), sums));
        }
        return _mm256_cvtepi32_ps(total);
    }
};

// Codes of 8 bits, times activations of 16. For each row and token:
//
//     for run of 32:  out += scale * sum((code - offset) * value)
//     out *= step
template <class Format>
struct WordLoop : Format {
    static constexpr int kMostTokens = 6;
    static constexpr int kRuns = Format::kLayout.block_size / 32;

    static size_t input_bytes(int64_t columns) { return WordInput::bytes(columns); }

    static void prepare(const float* from, int64_t columns, void* input) {
        static_cast<WordInput*>(input)->round(from, columns, Format::kOffset);
    }

    template <int T, class Ahead>
    static INLINE void multiply(const uint8_t* block, int64_t columns, const void* const* inputs,
                                float* const* outputs, Ahead& ahead) {
        const WordInput* in[T];
        EACH_TOKEN in[t] = static_cast<const WordInput*>(inputs[t]);
        Floats out[T][2] = {};
        for (int64_t at = 0; at < columns; block += kTileRows * Format::kLayout.block_bytes) {
            for (int run = 0; run < kRuns; run++, at += 32) {
                Ints sum[T][2] = {};
                if constexpr (Format::kOffset != 0) {
                    EACH_TOKEN EACH_HALF {
                        sum[t][half] = broadcast(in[t]->values() + columns + at / 16);
                    }
                }
                UNROLL for (int pair = 0; pair < 16; pair++) {
                    fetch_share<Format>(ahead, 16 * run + pair, 16 * kRuns);
                    Ints codes[2];
                    EACH_HALF codes[half] = Format::codes(block, half, run, pair);
                    EACH_TOKEN {
                        const Ints values = broadcast(in[t]->values() + at + 2 * pair);
                        EACH_HALF {
                            if (pair == 0 && Format::kOffset == 0) {
                                sum[t][half] = _mm256_madd_epi16(codes[half], values);
                            } else {
                                add_word_products(sum[t][half], codes[half], values);
                            }
                        }
                    }
                }
                EACH_HALF {
                    const Floats scale = Format::scale(block, half, run);
                    EACH_TOKEN {
                        const Floats value = _mm256_cvtepi32_ps(sum[t][half]);
                        out[t][half] = _mm256_fmadd_ps(scale, value, out[t][half]);
                    }
                }
                keep_in_memory(out);
            }
        }
        EACH_TOKEN EACH_HALF {
            _mm256_storeu_ps(outputs[t] + 8 * half, out[t][half] * _mm256_set1_ps(in[t]->step));
        }
    }
};

// Floats times floats. For each row and token:
//
//     for column:  out += weight * value
template <class Format>
struct FloatLoop : Format {
    static constexpr int kMostTokens = 6;

    static size_t input_bytes(int64_t columns) { return columns * sizeof(float); }

    static void prepare(const float* from, int64_t columns, void* input) {
        std::memcpy(input, from, input_bytes(columns));
    }

    template <int T, class Ahead>
    static INLINE void multiply(const uint8_t* block, int64_t columns, const void* const* inputs,
                                float* const* outputs, Ahead& ahead) {
        Floats out[T][2] = {};
        add<T>(block, kTileRows * Format::kLayout.block_bytes, columns, inputs, out, ahead);
        EACH_TOKEN EACH_HALF _mm256_storeu_ps(outputs[t] + 8 * half, out[t][half]);
    }

    // Carries the sums on, over columns that lie `stride` bytes apart.
    template <int T, class Ahead>
    static INLINE void add(const uint8_t* block, size_t stride, int64_t columns,
                           const void* const* inputs, Floats (&out)[T][2], Ahead& ahead) {
        const float* in[T];
        EACH_TOKEN in[t] = static_cast<const float*>(inputs[t]);
        int64_t at = 0;
        for (; at + 4 <= columns; at += 4) {
            UNROLL for (int i = 0; i < Format::kLayout.block_bytes; i++) ahead.next();
            UNROLL for (int i = 0; i < 4; i++, block += stride) add_column<T>(block, in, at + i, out);
        }
        for (; at < columns; at++, block += stride) add_column<T>(block, in, at, out);
    }

    template <int T>
    static INLINE void add_column(const uint8_t* block, const float* const* in, int64_t at,
                                  Floats (&out)[T][2]) {
        Floats weights[2];
        EACH_HALF weights[half] = Format::values(block, half);
        EACH_TOKEN {
            const Floats value = _mm256_set1_ps(in[t][at]);
            EACH_HALF out[t][half] = _mm256_fmadd_ps(weights[half], value, out[t][half]);
        }
    }
};

// Cuts `count` tokens into the fewest groups of at most kMost, as even as they can be, and calls
// `visit(first, size)` for each, with the size as a compile-time constant.
template <int kMost, int T = 1, class Visit>
INLINE void visit_group(int first, int size, Visit& visit) {
    if (size == T) return visit(first, std::integral_constant<int, T>{});
    if constexpr (T < kMost) visit_group<kMost, T + 1>(first, size, visit);
}

template <int kMost, class Visit>
INLINE void in_groups(int count, Visit visit) {
    for (int first = 0, groups = divide_up(count, kMost); groups > 0; groups--) {
        const int size = groups == 1 ? count - first : divide_up(count - first, groups);
        visit_group<kMost>(first, size, visit);
        first += size;
    }
}

// A tile times any number of tokens.
template <class Loop, class Ahead>
INLINE void multiply_tile(const uint8_t* tile, int64_t columns, int tokens,
                          const void* const* inputs, float* const* outputs, int64_t first_row,
                          Ahead& ahead) {
    in_groups<Loop::kMostTokens>(tokens, [&](int first, auto size) __attribute__((noinline)) {
        constexpr int T = size;
        float* rows[T];
        EACH_TOKEN rows[t] = outputs[first + t] + first_row;
        Ahead local = ahead;  // a copy can stay in registers
        Loop::template multiply<T>(tile, columns, inputs + first, rows, local);
        ahead = local;
    });
}
