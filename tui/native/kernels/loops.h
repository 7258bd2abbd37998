// The three inner loops. Each multiplies a tile of S strips by a group of T tokens, with all
// accumulators in registers: a weight is decoded once, and an activation is broadcast to all rows.
//
// Each token has its own accumulators. Integer sums are exact, and float sums add the blocks from
// first to last. So an output doesn't depend on its token's group: the loops are batch-invariant.
#pragma once

#include "ahead.h"
#include "formats.h"
#include "groups.h"
#include "inputs.h"

#define EACH_STRIP UNROLL for (int s = 0; s < S; s++)
#define EACH_VECTOR UNROLL for (int v = 0; v < kVectors<S>; v++)

template <int S>
constexpr int kVectors = S / kStripsAVector;

template <int S>
INLINE void advance(Tile& tile, size_t bytes) {
    EACH_STRIP tile.strips[s] += bytes;
}

// The current blocks of the rows in vector `v`.
INLINE Blocks blocks_of(const Tile& tile, int v) {
    Blocks blocks;
    std::copy_n(tile.strips + v * kStripsAVector, kStripsAVector, blocks.strips);
    return blocks;
}

template <int T, int S>
INLINE void store_outputs(const Tile& tile, float* const* outputs,
                          const RowFloats (&out)[T][kVectors<S>]) {
    EACH_TOKEN EACH_VECTOR store_rows(outputs[t], tile.first_rows + v * kStripsAVector, out[t][v]);
}

// Codes of up to 6 bits, times 8-bit activations. For each row and token:
//
//     for block:  total = 0
//         for run:  total += run_scale * sum((code - offset) * value)
//         out += step * (scale * total - minimum_scale * sum(minimum * sum of its values))
template <class Format>
struct NarrowLoop : Format {
    using Input = NarrowInput<Format>;
    using Fetch = Fetching<Format, Format::kPart>;
    static constexpr int kMostTokens = kStripsAVector == 2 ? 8 : 5;
    static constexpr int kMostTokensForWholeTile = Format::kPart <= 64 ? 2 : 1;
    static constexpr bool kDecodes = true;
    static constexpr int kSize = Format::kLayout.block_size;
    using Format::kPart, Format::kRun;

    static size_t input_bytes(int64_t columns) { return columns / kSize * sizeof(Input); }

    static void prepare(const float* from, int64_t columns, void* input) {
        for (int64_t b = 0; b < columns / kSize; b++) {
            static_cast<Input*>(input)[b].round(from + b * kSize);
        }
    }

    // A tile's codes as bytes, in the order that `multiply` takes them.
    template <int S>
    static void decode(Tile tile, int64_t columns, RowInts* codes) {
        for (int64_t b = 0; b < columns / kSize; b++) {
            for (int part = 0; part < kSize / kPart; part++) {
                UNROLL for (int quad = 0; quad < kPart / 4; quad++) {
                    EACH_VECTOR codes[v] = Format::codes(blocks_of(tile, v), part, quad);
                    codes += kVectors<S>;
                }
            }
            advance<S>(tile, kStripRows * Format::kLayout.block_bytes);
        }
    }

    // `decoded` is the output of `decode`, or nullptr to decode the weights on the fly.
    template <int T, int S, class Decoded = std::nullptr_t>
    static INLINE void multiply(Tile tile, int64_t columns, const void* const* inputs,
                                float* const* outputs, Ahead& ahead, Decoded decoded = {}) {
        RowFloats out[T][kVectors<S>];
        clear(out);
        for (int64_t b = 0; b < columns / kSize; b++) {
            const Input* in[T];
            EACH_TOKEN in[t] = static_cast<const Input*>(inputs[t]) + b;
            Format scales[kVectors<S>];
            EACH_VECTOR scales[v].read_scales(blocks_of(tile, v));
            RowInts total[T][kVectors<S>];
            clear(total);
            _Pragma("GCC unroll 1") for (int part = 0; part < kSize / kPart; part++) {
                UNROLL for (int run = 0; run < kPart / kRun; run++) {
                    keep_in_memory(out);
                    if constexpr (kSize > kRun) keep_in_memory(total), keep_in_memory(scales);
                    RowInts sum[T][kVectors<S>];
                    sum_run<T, S>(tile, in, part, run, sum, ahead, decoded);
                    if constexpr (kSize == kRun) {
                        EACH_VECTOR EACH_TOKEN total[t][v] = run_total(sum[t][v]);
                    } else {
                        EACH_VECTOR {
                            const RowInts run_scale = scales[v].run_scale(part, run);
                            EACH_TOKEN {
                                const RowInts scaled = run_total(sum[t][v], run_scale);
                                total[t][v] = MM(add_epi32)(total[t][v], scaled);
                            }
                        }
                    }
                }
            }
            EACH_VECTOR EACH_TOKEN {
                RowFloats value = scales[v].scale * to_floats(total[t][v]);
                if constexpr (Format::kMinimums != 0) {
                    const RowFloats minimums = weighted_minimums(scales[v], *in[t]);
                    value = MM(fnmadd_ps)(scales[v].minimum_scale, minimums, value);
                }
                out[t][v] = MM(fmadd_ps)(value, MM(set1_ps)(in[t]->step), out[t][v]);
            }
            advance<S>(tile, kStripRows * Format::kLayout.block_bytes);
        }
        store_outputs<T, S>(tile, outputs, out);
    }

    // Intermediate sums may wrap around: only the final values must fit in 16 bits.
    template <int T, int S, class Decoded>
    static INLINE void sum_run(const Tile& tile, const Input* const* in, int part, int run,
                               RowInts (&sum)[T][kVectors<S>], Ahead& ahead, Decoded& decoded) {
        if constexpr (Format::kOffset != 0) {
            const int at = part * (kPart / kRun) + run;
            EACH_TOKEN EACH_VECTOR sum[t][v] = broadcast(in[t]->starts + at);
        }
        UNROLL for (int i = 0; i < kRun / 4; i++) {
            const int quad = run * kRun / 4 + i;
            Fetch::template step<S>(ahead, quad, kPart / 4);
            const auto codes_of = [&](int v) LAMBDA_INLINE {
                if constexpr (std::is_null_pointer_v<Decoded>) {
                    return Format::codes(blocks_of(tile, v), part, quad);
                } else {
                    return *decoded++;
                }
            };
            const auto values_of = [&](int t) LAMBDA_INLINE {
                return broadcast(in[t]->values + part * kPart + 4 * quad);
            };
            const auto add = [&](RowInts& to, RowInts codes, RowInts values) LAMBDA_INLINE {
                if (i == 0 && Format::kOffset == 0) {
                    to = byte_products(codes, values);
                } else {
                    add_byte_products(to, codes, values);
                }
            };
            // Whichever are fewer, the tokens' values or the rows' codes, stay in registers.
            if constexpr (T < kVectors<S>) {
                RowInts values[T];
                EACH_TOKEN values[t] = values_of(t);
                EACH_VECTOR {
                    const RowInts codes = codes_of(v);
                    EACH_TOKEN add(sum[t][v], codes, values[t]);
                }
            } else {
                RowInts codes[kVectors<S>];
                EACH_VECTOR codes[v] = codes_of(v);
                EACH_TOKEN {
                    const RowInts values = values_of(t);
                    EACH_VECTOR add(sum[t][v], codes[v], values);
                }
            }
        }
    }

    static INLINE RowFloats weighted_minimums(const Format& scales, const Input& input) {
        RowInts total = MM(madd_epi16)(scales.minimum_pairs[0], broadcast(input.sums));
        UNROLL for (int pair = 1; pair < Format::kMinimums / 2; pair++) {
            add_pair_products(total, broadcast(input.sums + 2 * pair), scales.minimum_pairs[pair]);
        }
        return to_floats(total);
    }
};

// 8-bit codes, times activations of about 7 bits. For each row and token:
//
//     for run of 32:  out += scale * sum((code - offset) * value * multiplier)
//     out *= step
template <class Format>
struct WideLoop : Format {
    using Fetch = Fetching<Format, 32>;
    static constexpr int kMostTokens = 4 * kStripsAVector, kMostTokensForWholeTile = 1;
    static constexpr bool kDecodes = false;
    static constexpr int kRuns = Format::kLayout.block_size / 32;

    static size_t input_bytes(int64_t columns) {
        return sizeof(WideInput) + columns / 32 * sizeof(WideBlock);
    }

    static void prepare(const float* from, int64_t columns, void* input) {
        static_cast<WideInput*>(input)->round(from, columns, Format::kOffset);
    }

    template <int T, int S>
    static INLINE void multiply(Tile tile, int64_t columns, const void* const* inputs,
                                float* const* outputs, Ahead& ahead) {
        const WideBlock* in[T];
        EACH_TOKEN in[t] = static_cast<const WideInput*>(inputs[t])->blocks();
        RowFloats out[T][kVectors<S>];
        clear(out);
        for (int64_t b = 0; b < columns / Format::kLayout.block_size; b++) {
            for (int run = 0; run < kRuns; run++) {
                RowInts sum[T][kVectors<S>];  // intermediate sums may wrap around
                EACH_TOKEN EACH_VECTOR sum[t][v] = broadcast(&in[t]->start);
                UNROLL for (int quad = 0; quad < 8; quad += 2) {
                    keep_in_memory(out);
                    Fetch::template step<S>(ahead, quad / 2, 4);
                    RowInts first[kVectors<S>], second[kVectors<S>];
                    EACH_VECTOR first[v] = Format::codes(blocks_of(tile, v), run, quad);
                    EACH_VECTOR second[v] = Format::codes(blocks_of(tile, v), run, quad + 1);
                    EACH_TOKEN {
                        UNROLL for (int v = 0; v < kVectors<S>; v += 2) {
                            add_wide_products(sum[t] + v, first + v, second + v,
                                              in[t]->values + 4 * quad, in[t]->multipliers + quad);
                        }
                    }
                }
                EACH_VECTOR {
                    const RowFloats scale = Format::scale(blocks_of(tile, v), run);
                    EACH_TOKEN {
                        const RowFloats value = to_floats(sum[t][v]);
                        out[t][v] = MM(fmadd_ps)(scale, value, out[t][v]);
                    }
                }
                EACH_TOKEN in[t]++;
            }
            advance<S>(tile, kStripRows * Format::kLayout.block_bytes);
        }
        EACH_TOKEN EACH_VECTOR out[t][v] *= static_cast<const WideInput*>(inputs[t])->step;
        store_outputs<T, S>(tile, outputs, out);
    }
};

// Floats times floats. For each row and token:
//
//     for column:  out += weight * value
template <class Format>
struct FloatLoop : Format {
    using Fetch = Fetching<Format, 4>;
    static constexpr int kMostTokens = kStripsAVector == 2 ? 8 : 6, kMostTokensForWholeTile = 2;
    static constexpr bool kDecodes = false;

    static size_t input_bytes(int64_t columns) { return columns * sizeof(float); }

    static void prepare(const float* from, int64_t columns, void* input) {
        std::memcpy(input, from, input_bytes(columns));
    }

    template <int T, int S>
    static INLINE void multiply(Tile tile, int64_t columns, const void* const* inputs,
                                float* const* outputs, Ahead& ahead) {
        constexpr size_t kStride = kStripRows * Format::kLayout.block_bytes;
        const float* in[T];
        EACH_TOKEN in[t] = static_cast<const float*>(inputs[t]);
        RowFloats out[T][kVectors<S>];
        clear(out);
        const int64_t fours = columns / 4 * 4;
        for (int64_t at = 0; at < fours; at += 4) {
            Fetch::template step<S>(ahead, 0, 1);
            UNROLL for (int i = 0; i < 4; i++, advance<S>(tile, kStride))
                add_column<T, S>(tile, in, at + i, out);
        }
        for (int64_t at = fours; at < columns; at++, advance<S>(tile, kStride))
            add_column<T, S>(tile, in, at, out);
        store_outputs<T, S>(tile, outputs, out);
    }

    template <int T, int S>
    static INLINE void add_column(const Tile& tile, const float* const* in, int64_t at,
                                  RowFloats (&out)[T][kVectors<S>]) {
        RowFloats weights[kVectors<S>];
        EACH_VECTOR weights[v] = Format::values(blocks_of(tile, v));
        EACH_TOKEN {
            const RowFloats value = MM(set1_ps)(in[t][at]);
            EACH_VECTOR out[t][v] = MM(fmadd_ps)(weights[v], value, out[t][v]);
        }
    }
};
