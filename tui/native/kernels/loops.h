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

template <int S>
INLINE void advance(Tile& tile, size_t bytes) {
    EACH_STRIP tile.strips[s] += bytes;
}

template <int T, int S>
INLINE void store_outputs(const Tile& tile, float* const* outputs, const RowFloats (&out)[T][S]) {
    EACH_TOKEN EACH_STRIP MM(storeu_ps)(outputs[t] + tile.first_rows[s], out[t][s]);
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
    static constexpr int kMostTokens = kRegisters == 32 ? 8 : 6;
    static constexpr bool kDecodes = true;
    static constexpr int kSize = Format::kLayout.block_size;
    using Format::kPart, Format::kRun;
    // Whether a block's totals fit in the registers, beside a run's sums and what is being decoded.
    template <int T, int S>
    static constexpr bool kTotalsFit = 2 * T * S + 8 <= kRegisters;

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
                    EACH_STRIP codes[s] = Format::codes(Blocks{tile.strips[s]}, part, quad);
                    codes += S;
                }
            }
            advance<S>(tile, kStripRows * Format::kLayout.block_bytes);
        }
    }

    // `decoded` is the output of `decode`, or nullptr to decode the weights on the fly.
    template <int T, int S, class Decoded = std::nullptr_t>
    static INLINE void multiply(Tile tile, int64_t columns, const void* const* inputs,
                                float* const* outputs, Ahead& ahead, Decoded decoded = {}) {
        RowFloats out[T][S];
        clear(out);
        for (int64_t b = 0; b < columns / kSize; b++) {
            const Input* in[T];
            EACH_TOKEN in[t] = static_cast<const Input*>(inputs[t]) + b;
            Format scales[S];
            EACH_STRIP scales[s].read_scales(Blocks{tile.strips[s]});
            RowInts total[T][S];
            clear(total);
            _Pragma("GCC unroll 1") for (int part = 0; part < kSize / kPart; part++) {
                UNROLL for (int run = 0; run < kPart / kRun; run++) {
                    keep_in_memory(out);
                    if constexpr (kSize > kRun) keep_in_memory(scales);
                    if constexpr (kSize > kRun && !kTotalsFit<T, S>) keep_in_memory(total);
                    RowInts sum[T][S];
                    sum_run<T, S>(tile, in, part, run, sum, ahead, decoded);
                    if constexpr (kSize == kRun) {
                        EACH_STRIP EACH_TOKEN total[t][s] = run_total(sum[t][s]);
                    } else {
                        EACH_STRIP {
                            const RowInts run_scale = scales[s].run_scale(part, run);
                            EACH_TOKEN {
                                const RowInts scaled = run_total(sum[t][s], run_scale);
                                total[t][s] = MM(add_epi32)(total[t][s], scaled);
                            }
                        }
                    }
                }
            }
            EACH_STRIP EACH_TOKEN {
                RowFloats value = scales[s].scale * to_floats(total[t][s]);
                if constexpr (Format::kMinimums != 0) {
                    const RowFloats minimums = weighted_minimums(scales[s], *in[t]);
                    value = MM(fnmadd_ps)(scales[s].minimum_scale, minimums, value);
                }
                out[t][s] = MM(fmadd_ps)(value, MM(set1_ps)(in[t]->step), out[t][s]);
            }
            advance<S>(tile, kStripRows * Format::kLayout.block_bytes);
        }
        store_outputs<T, S>(tile, outputs, out);
    }

    // Intermediate sums may wrap around: only the final values must fit in 16 bits.
    template <int T, int S, class Decoded>
    static INLINE void sum_run(const Tile& tile, const Input* const* in, int part, int run,
                               RowInts (&sum)[T][S], Ahead& ahead, Decoded& decoded) {
        if constexpr (Format::kOffset != 0) {
            const int at = part * (kPart / kRun) + run;
            EACH_TOKEN EACH_STRIP sum[t][s] = broadcast(in[t]->starts + at);
        }
        UNROLL for (int i = 0; i < kRun / 4; i++) {
            const int quad = run * kRun / 4 + i;
            Fetch::template step<S>(ahead, quad, kPart / 4);
            const auto codes_of = [&](int s) LAMBDA_INLINE {
                if constexpr (std::is_null_pointer_v<Decoded>) {
                    return Format::codes(Blocks{tile.strips[s]}, part, quad);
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
            if constexpr (T < S) {
                RowInts values[T];
                EACH_TOKEN values[t] = values_of(t);
                EACH_STRIP {
                    const RowInts codes = codes_of(s);
                    EACH_TOKEN add(sum[t][s], codes, values[t]);
                }
            } else {
                RowInts codes[S];
                EACH_STRIP codes[s] = codes_of(s);
                EACH_TOKEN {
                    const RowInts values = values_of(t);
                    EACH_STRIP add(sum[t][s], codes[s], values);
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
    static constexpr int kMostTokens = kRegisters / 4;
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
        RowFloats out[T][S];
        clear(out);
        for (int64_t b = 0; b < columns / Format::kLayout.block_size; b++) {
            for (int run = 0; run < kRuns; run++) {
                RowInts sum[T][S];  // intermediate sums may wrap around
                EACH_TOKEN EACH_STRIP sum[t][s] = broadcast(&in[t]->start);
                UNROLL for (int quad = 0; quad < 8; quad += 2) {
                    keep_in_memory(out);
                    Fetch::template step<S>(ahead, quad / 2, 4);
                    RowInts first[S], second[S];
                    EACH_STRIP first[s] = Format::codes(Blocks{tile.strips[s]}, run, quad);
                    EACH_STRIP second[s] = Format::codes(Blocks{tile.strips[s]}, run, quad + 1);
                    EACH_TOKEN {
                        UNROLL for (int s = 0; s < S; s += 2) {
                            add_wide_products(sum[t] + s, first + s, second + s,
                                              in[t]->values + 4 * quad, in[t]->multipliers + quad);
                        }
                    }
                }
                EACH_STRIP {
                    const RowFloats scale = Format::scale(Blocks{tile.strips[s]}, run);
                    EACH_TOKEN {
                        const RowFloats value = to_floats(sum[t][s]);
                        out[t][s] = MM(fmadd_ps)(scale, value, out[t][s]);
                    }
                }
                EACH_TOKEN in[t]++;
            }
            advance<S>(tile, kStripRows * Format::kLayout.block_bytes);
        }
        EACH_TOKEN EACH_STRIP out[t][s] *= static_cast<const WideInput*>(inputs[t])->step;
        store_outputs<T, S>(tile, outputs, out);
    }
};

// Floats times floats. For each row and token:
//
//     for column:  out += weight * value
template <class Format>
struct FloatLoop : Format {
    using Fetch = Fetching<Format, 4>;
    static constexpr int kMostTokens = kRegisters == 32 ? 8 : 6;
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
        RowFloats out[T][S];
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
                                  RowFloats (&out)[T][S]) {
        RowFloats weights[S];
        EACH_STRIP weights[s] = Format::values(Blocks{tile.strips[s]});
        EACH_TOKEN {
            const RowFloats value = MM(set1_ps)(in[t][at]);
            EACH_STRIP out[t][s] = MM(fmadd_ps)(weights[s], value, out[t][s]);
        }
    }
};
