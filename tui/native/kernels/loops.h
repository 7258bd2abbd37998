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
#include "sums.h"

#define EACH_STRIP UNROLL for (int s = 0; s < S; s++)
#define EACH_VECTOR UNROLL for (int v = 0; v < kVectors<S>; v++)

template <int S>
constexpr int kVectors = S / kStripsAVector;

template <int S>
INLINE void advance(Tile& tile, size_t bytes) {
    EACH_STRIP tile.strips[s] += bytes;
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
    static constexpr int kMostTokens = 5;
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
    static void decode(Tile tile, int64_t columns, IntSums* codes) {
        for (int64_t b = 0; b < columns / kSize; b++) {
            for (int part = 0; part < kSize / kPart; part++) {
                UNROLL for (int quad = 0; quad < kPart / 4; quad++) {
                    EACH_VECTOR codes[v] = JOINED(Format::codes(tile.strips[s], part, quad));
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
        FloatSums out[T][kVectors<S>] = {};
        for (int64_t b = 0; b < columns / kSize; b++) {
            const Input* in[T];
            EACH_TOKEN in[t] = static_cast<const Input*>(inputs[t]) + b;
            Format scales[S];
            EACH_STRIP scales[s].read_scales(tile.strips[s]);
            IntSums total[T][kVectors<S>] = {};
            _Pragma("GCC unroll 1") for (int part = 0; part < kSize / kPart; part++) {
                UNROLL for (int run = 0; run < kPart / kRun; run++) {
                    keep_in_memory(out);
                    if constexpr (kSize > kRun) keep_in_memory(total), keep_in_memory(scales);
                    IntSums sum[T][kVectors<S>];
                    sum_run<T, S>(tile, in, part, run, sum, ahead, decoded);
                    EACH_VECTOR {
                        const IntSums run_scale = JOINED(scales[s].run_scale(part, run));
                        EACH_TOKEN {
                            const IntSums scaled = MM(madd_epi16)(sum[t][v], run_scale);
                            total[t][v] = MM(add_epi32)(total[t][v], scaled);
                        }
                    }
                }
            }
            EACH_VECTOR EACH_TOKEN {
                FloatSums value = JOINED(scales[s].scale) * to_floats(total[t][v]);
                if constexpr (Format::kMinimums != 0) {
                    const FloatSums minimums = weighted_minimums(scales, v, *in[t]);
                    value = MM(fnmadd_ps)(JOINED(scales[s].minimum_scale), minimums, value);
                }
                out[t][v] = MM(fmadd_ps)(value, MM(set1_ps)(in[t]->step), out[t][v]);
            }
            advance<S>(tile, kStripRows * Format::kLayout.block_bytes);
        }
        EACH_TOKEN EACH_VECTOR store_rows(outputs[t], tile.first_rows, v, out[t][v]);
    }

    // Intermediate sums may wrap around: only the final values must fit in 16 bits.
    template <int T, int S, class Decoded>
    static INLINE void sum_run(const Tile& tile, const Input* const* in, int part, int run,
                               IntSums (&sum)[T][kVectors<S>], Ahead& ahead, Decoded& decoded) {
        if constexpr (Format::kOffset != 0) {
            const int at = part * (kPart / kRun) + run;
            EACH_TOKEN EACH_VECTOR sum[t][v] = broadcast(in[t]->starts[at]);
        }
        UNROLL for (int i = 0; i < kRun / 4; i++) {
            const int quad = run * kRun / 4 + i;
            Fetch::template step<S>(ahead, quad, kPart / 4);
            IntSums codes[kVectors<S>];
            if constexpr (std::is_null_pointer_v<Decoded>) {
                EACH_VECTOR codes[v] = JOINED(Format::codes(tile.strips[s], part, quad));
            } else {
                EACH_VECTOR codes[v] = *decoded++;
            }
            EACH_TOKEN {
                const IntSums values = broadcast(in[t]->values + part * kPart + 4 * quad);
                EACH_VECTOR {
                    if (i == 0 && Format::kOffset == 0) {
                        sum[t][v] = MM(maddubs_epi16)(codes[v], values);
                    } else {
                        add_byte_products(sum[t][v], codes[v], values);
                    }
                }
            }
        }
    }

    static INLINE FloatSums weighted_minimums(const Format* scales, int v, const Input& input) {
        IntSums total = {};
        UNROLL for (int pair = 0; pair < Format::kMinimums / 2; pair++) {
            const IntSums minimums = JOINED(scales[s].minimum_pairs[pair]);
            const IntSums sums = broadcast(input.sums + 2 * pair);
            total = MM(add_epi32)(total, MM(madd_epi16)(minimums, sums));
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
    static constexpr int kMostTokens = 4 * kStripsAVector;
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
        FloatSums out[T][kVectors<S>] = {};
        for (int64_t b = 0; b < columns / Format::kLayout.block_size; b++) {
            for (int run = 0; run < kRuns; run++) {
                IntSums sum[T][kVectors<S>];  // intermediate sums may wrap around
                EACH_TOKEN EACH_VECTOR sum[t][v] = broadcast(&in[t]->start);
                UNROLL for (int quad = 0; quad < 8; quad += 2) {
                    keep_in_memory(out);
                    Fetch::template step<S>(ahead, quad / 2, 4);
                    IntSums first[kVectors<S>], second[kVectors<S>];
                    EACH_VECTOR first[v] = JOINED(Format::codes(tile.strips[s], run, quad));
                    EACH_VECTOR second[v] = JOINED(Format::codes(tile.strips[s], run, quad + 1));
                    EACH_TOKEN {
                        UNROLL for (int v = 0; v < kVectors<S>; v += 2 / kStripsAVector) {
                            add_wide_products(sum[t] + v, first + v, second + v,
                                              in[t]->values + 4 * quad, in[t]->multipliers + quad);
                        }
                    }
                }
                EACH_VECTOR {
                    const FloatSums scale = JOINED(Format::scale(tile.strips[s], run));
                    EACH_TOKEN {
                        const FloatSums value = to_floats(sum[t][v]);
                        out[t][v] = MM(fmadd_ps)(scale, value, out[t][v]);
                    }
                }
                EACH_TOKEN in[t]++;
            }
            advance<S>(tile, kStripRows * Format::kLayout.block_bytes);
        }
        EACH_TOKEN EACH_VECTOR {
            const float step = static_cast<const WideInput*>(inputs[t])->step;
            store_rows(outputs[t], tile.first_rows, v, out[t][v] * step);
        }
    }
};

// Floats times floats. For each row and token:
//
//     for column:  out += weight * value
template <class Format>
struct FloatLoop : Format {
    using Fetch = Fetching<Format, 4>;
    static constexpr int kMostTokens = 6;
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
        FloatSums out[T][kVectors<S>] = {};
        const int64_t fours = columns / 4 * 4;
        for (int64_t at = 0; at < fours; at += 4) {
            Fetch::template step<S>(ahead, 0, 1);
            UNROLL for (int i = 0; i < 4; i++, advance<S>(tile, kStride))
                add_column<T, S>(tile, in, at + i, out);
        }
        for (int64_t at = fours; at < columns; at++, advance<S>(tile, kStride))
            add_column<T, S>(tile, in, at, out);
        EACH_TOKEN EACH_VECTOR store_rows(outputs[t], tile.first_rows, v, out[t][v]);
    }

    template <int T, int S>
    static INLINE void add_column(const Tile& tile, const float* const* in, int64_t at,
                                  FloatSums (&out)[T][kVectors<S>]) {
        FloatSums weights[kVectors<S>];
        EACH_VECTOR weights[v] = JOINED(Format::values(tile.strips[s]));
        EACH_TOKEN {
            const FloatSums value = MM(set1_ps)(in[t][at]);
            EACH_VECTOR out[t][v] = MM(fmadd_ps)(weights[v], value, out[t][v]);
        }
    }
};
