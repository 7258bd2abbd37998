// The three inner loops. Each multiplies a tile of S strips by a group of T tokens, with all the
// sums in registers: a weight is decoded once, and an activation is broadcast to all the rows.
//
// A token's sums never meet another's. Those in integers are exact, and those in floats add the
// blocks from first to last. So an output is the same whatever group its token is in.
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

// Codes of up to 6 bits, times activations of 8. For each row and token:
//
//     for block:  total = 0
//         for run:  total += run_scale * sum((code - offset) * value)
//         out += step * (scale * total - minimum_scale * sum(minimum * sum of its 32 values))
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
    static void decode(Tile tile, int64_t columns, Ints* codes) {
        for (int64_t b = 0; b < columns / kSize; b++) {
            for (int part = 0; part < kSize / kPart; part++) {
                UNROLL for (int quad = 0; quad < kPart / 4; quad++) {
                    EACH_STRIP store(codes++, Format::codes(tile.strips[s], part, quad));
                }
            }
            advance<S>(tile, kStripRows * Format::kLayout.block_bytes);
        }
    }

    // `decoded` is what `decode` wrote, if that was worth doing.
    template <int T, int S, class Decoded = std::nullptr_t>
    static INLINE void multiply(Tile tile, int64_t columns, const void* const* inputs,
                                float* const* outputs, Ahead& ahead, Decoded decoded = {}) {
        Floats out[T][S] = {};
        for (int64_t b = 0; b < columns / kSize; b++) {
            const Input* in[T];
            EACH_TOKEN in[t] = static_cast<const Input*>(inputs[t]) + b;
            Format scales[S];
            EACH_STRIP scales[s].read_scales(tile.strips[s]);
            Ints total[T][S] = {};
            _Pragma("GCC unroll 1") for (int part = 0; part < kSize / kPart; part++) {
                UNROLL for (int run = 0; run < kPart / kRun; run++) {
                    keep_in_memory(out);
                    if constexpr (kSize > kRun) keep_in_memory(total), keep_in_memory(scales);
                    Ints sum[T][S];
                    sum_run<T, S>(tile, in, part, run, sum, ahead, decoded);
                    EACH_STRIP {
                        const Ints run_scale = scales[s].run_scale(part, run);
                        EACH_TOKEN {
                            const Ints scaled = _mm256_madd_epi16(sum[t][s], run_scale);
                            total[t][s] = _mm256_add_epi32(total[t][s], scaled);
                        }
                    }
                }
            }
            EACH_STRIP EACH_TOKEN {
                Floats value = scales[s].scale * _mm256_cvtepi32_ps(total[t][s]);
                if constexpr (Format::kMinimums) {
                    const Floats minimums = weighted_minimums(scales[s], *in[t]);
                    value = _mm256_fnmadd_ps(scales[s].minimum_scale, minimums, value);
                }
                out[t][s] = _mm256_fmadd_ps(value, _mm256_set1_ps(in[t]->step), out[t][s]);
            }
            advance<S>(tile, kStripRows * Format::kLayout.block_bytes);
        }
        EACH_TOKEN EACH_STRIP _mm256_storeu_ps(outputs[t] + tile.first_rows[s], out[t][s]);
    }

    // The sums may wrap round on the way: only their last values must fit in 16 bits.
    template <int T, int S, class Decoded>
    static INLINE void sum_run(const Tile& tile, const Input* const* in, int part, int run,
                               Ints (&sum)[T][S], Ahead& ahead, Decoded& decoded) {
        if constexpr (Format::kOffset != 0) {
            EACH_TOKEN EACH_STRIP sum[t][s] = broadcast(in[t]->starts[part * (kPart / kRun) + run]);
        }
        UNROLL for (int i = 0; i < kRun / 4; i++) {
            const int quad = run * kRun / 4 + i;
            Fetch::template step<S>(ahead, quad, kPart / 4);
            Ints codes[S];
            if constexpr (std::is_null_pointer_v<Decoded>) {
                EACH_STRIP codes[s] = Format::codes(tile.strips[s], part, quad);
            } else {
                EACH_STRIP codes[s] = load(decoded++);
            }
            EACH_TOKEN {
                const Ints values = broadcast(in[t]->values + part * kPart + 4 * quad);
                EACH_STRIP {
                    if (i == 0 && Format::kOffset == 0) {
                        sum[t][s] = _mm256_maddubs_epi16(codes[s], values);
                    } else {
                        add_byte_products(sum[t][s], codes[s], values);
                    }
                }
            }
        }
    }

    static INLINE Floats weighted_minimums(const Format& scales, const Input& input) {
        Ints total = {};
        UNROLL for (int pair = 0; pair < 4; pair++) {
            const Ints sums = broadcast(input.sums + 2 * pair);
            total = _mm256_add_epi32(total, _mm256_madd_epi16(scales.minimum_pairs[pair], sums));
        }
        return _mm256_cvtepi32_ps(total);
    }
};

// Codes of 8 bits, times activations of about 7. For each row and token:
//
//     for run of 32:  out += scale * sum((code - offset) * value * multiplier)
//     out *= step
template <class Format>
struct WideLoop : Format {
    using Fetch = Fetching<Format, 32>;
    static constexpr int kMostTokens = 4;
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
        Floats out[T][S] = {};
        for (int64_t b = 0; b < columns / Format::kLayout.block_size; b++) {
            for (int run = 0; run < kRuns; run++) {
                Ints sum[T][S];  // these may wrap round on the way
                EACH_TOKEN EACH_STRIP sum[t][s] = broadcast(&in[t]->start);
                UNROLL for (int quad = 0; quad < 8; quad += 2) {
                    keep_in_memory(out);
                    Fetch::template step<S>(ahead, quad / 2, 4);
                    Ints first[S], second[S];
                    EACH_STRIP first[s] = Format::codes(tile.strips[s], run, quad);
                    EACH_STRIP second[s] = Format::codes(tile.strips[s], run, quad + 1);
                    EACH_TOKEN {
                        UNROLL for (int s = 0; s < S; s += 2) {
                            add_wide_products(sum[t] + s, first + s, second + s,
                                              in[t]->values + 4 * quad, in[t]->multipliers + quad);
                        }
                    }
                }
                EACH_STRIP {
                    const Floats scale = Format::scale(tile.strips[s], run);
                    EACH_TOKEN {
                        const Floats value = _mm256_cvtepi32_ps(sum[t][s]);
                        out[t][s] = _mm256_fmadd_ps(scale, value, out[t][s]);
                    }
                }
                EACH_TOKEN in[t]++;
            }
            advance<S>(tile, kStripRows * Format::kLayout.block_bytes);
        }
        EACH_TOKEN EACH_STRIP {
            const float step = static_cast<const WideInput*>(inputs[t])->step;
            _mm256_storeu_ps(outputs[t] + tile.first_rows[s], out[t][s] * step);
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
        Floats out[T][S] = {};
        const int64_t fours = columns / 4 * 4;
        for (int64_t at = 0; at < fours; at += 4) {
            Fetch::template step<S>(ahead, 0, 1);
            UNROLL for (int i = 0; i < 4; i++, advance<S>(tile, kStride))
                add_column<T, S>(tile, in, at + i, out);
        }
        for (int64_t at = fours; at < columns; at++, advance<S>(tile, kStride))
            add_column<T, S>(tile, in, at, out);
        EACH_TOKEN EACH_STRIP _mm256_storeu_ps(outputs[t] + tile.first_rows[s], out[t][s]);
    }

    template <int T, int S>
    static INLINE void add_column(const Tile& tile, const float* const* in, int64_t at,
                                  Floats (&out)[T][S]) {
        Floats weights[S];
        EACH_STRIP weights[s] = Format::values(tile.strips[s]);
        EACH_TOKEN {
            const Floats value = _mm256_set1_ps(in[t][at]);
            EACH_STRIP out[t][s] = _mm256_fmadd_ps(weights[s], value, out[t][s]);
        }
    }
};
