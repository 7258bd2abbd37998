#include "kernels.h"

#include "loops.h"

namespace {

// Prefill has many token groups, so each tile is decoded once for all of them. Below 16 tokens that
// is slower than decoding it for each group.
constexpr int kTokensToDecodeFor = 32;

template <class Loop, int S, int kMostTokens, int kLeastTokens, class... Decoded>
void multiply_groups(const Tile& tile, int64_t columns, int tokens, const void* const* inputs,
                     float* const* outputs, Decoded... decoded) {
    Ahead ahead(tile, kStripRows * Loop::kLayout.row_bytes(columns), Loop::Fetch::kBytesACall,
                tokens, divide_up(tokens, kMostTokens));
    in_groups<kMostTokens, kLeastTokens>(
        tokens, [&](int first, auto size) __attribute__((noinline)) {
            // Prefetch the outputs for writing: another core may own their cache lines, and the
            // atomic that takes the next task waits for these stores.
            constexpr int T = size;
            EACH_TOKEN EACH_STRIP __builtin_prefetch(outputs[first + t] + tile.first_rows[s], 1);
            Ahead local = ahead;  // a copy can stay in registers
            Loop::template multiply<T, S>(tile, columns, inputs + first, outputs + first, local,
                                          decoded...);
            ahead = local;
        });
}

template <class Loop>
void multiply(const Tile& tile, int64_t columns, int tokens, const void* const* inputs,
              float* const* outputs, void* spare) {
    if (tile.size == kTileStrips) {
        return multiply_groups<Loop, kTileStrips, 1, 1>(tile, columns, tokens, inputs, outputs);
    }
    constexpr int S = kHalfTile, kMost = Loop::kMostTokens;
    if constexpr (Loop::kDecodes) {
        if (tokens >= kTokensToDecodeFor) {
            RowInts* codes = static_cast<RowInts*>(spare);
            Loop::template decode<S>(tile, columns, codes);
            constexpr int kLeast = kTokensToDecodeFor / (kTokensToDecodeFor / kMost + 1);
            return multiply_groups<Loop, S, kMost, kLeast>(tile, columns, tokens, inputs, outputs,
                                                           codes);
        }
    }
    multiply_groups<Loop, S, kMost, 1>(tile, columns, tokens, inputs, outputs);
}

template <class Loop>
constexpr Kernel kKernel{Loop::kLayout, Loop::input_bytes, Loop::prepare, multiply<Loop>};

}  // namespace

int64_t multiply_in_registers(int64_t rounds) {
    constexpr int T = 12;  // independent sums, to hide the instructions' latency
    RowInts sums[T][1];
    clear(sums);
    const RowInts ones = MM(set1_epi8)(1);
    for (int64_t i = 0; i < rounds; i++) EACH_TOKEN add_byte_products(sums[t][0], ones, ones);
    return rounds * T * sizeof(RowInts);
}

const Kernel* kernel_for(ggml::Type type) {
    using ggml::Type;
    // clang-format off
    switch (type) {
        case Type::Q4_0:   return &kKernel<NarrowLoop<Q4_0>>;
        case Type::Q5_0:   return &kKernel<NarrowLoop<Q5_0>>;
        case Type::MXFP4:  return &kKernel<NarrowLoop<MXFP4>>;
        case Type::Q2_K:   return &kKernel<NarrowLoop<Q2_K>>;
        case Type::Q3_K:   return &kKernel<NarrowLoop<Q3_K>>;
        case Type::Q4_K:   return &kKernel<NarrowLoop<Q4_K>>;
        case Type::Q5_K:   return &kKernel<NarrowLoop<Q5_K>>;
        case Type::Q6_K:   return &kKernel<NarrowLoop<Q6_K>>;
        case Type::Q8_0:   return &kKernel<WideLoop<Q8_0>>;
        case Type::IQ4_NL: return &kKernel<WideLoop<IQ4_NL>>;
        case Type::IQ4_XS: return &kKernel<WideLoop<IQ4_XS>>;
        case Type::F32:    return &kKernel<FloatLoop<F32>>;
        case Type::F16:    return &kKernel<FloatLoop<F16>>;
        case Type::BF16:   return &kKernel<FloatLoop<BF16>>;
        case Type::I32:    break;
    }
    // clang-format on
    return nullptr;
}
