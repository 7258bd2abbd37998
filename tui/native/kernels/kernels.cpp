#include "kernels.h"

#include "loops.h"

namespace {

// Prefill has many token groups, so each tile is decoded once for all of them. Below 16 tokens that
// is slower than decoding it for each group.
constexpr int kTokensToDecodeFor = 32;

template <class Loop, int S, int kMostTokens, class... Decoded>
void multiply_groups(const Tile& tile, int64_t columns, int tokens, const void* const* inputs,
                     float* const* outputs, Decoded... decoded) {
    Ahead ahead(tile, kStripRows * Loop::kLayout.row_bytes(columns), Loop::Fetch::kBytesACall,
                divide_up(tokens, kMostTokens));
    in_groups<kMostTokens>(tokens, [&](int first, auto size) __attribute__((noinline)) {
        // Prefetch the outputs for writing: another core may own their cache lines, and the atomic
        // that takes the next task waits for these stores.
        constexpr int T = size;
        EACH_TOKEN EACH_STRIP __builtin_prefetch(outputs[first + t] + tile.first_rows[s], 1);
        Ahead local = ahead;  // a copy can stay in registers
        Loop::template multiply<T, S>(tile, columns, inputs + first, outputs + first, local,
                                      decoded...);
        ahead = local;
    });
}

template <class Loop, int S, int kMostTokens>
void multiply(const Tile& tile, int64_t columns, int tokens, const void* const* inputs,
              float* const* outputs, void* spare) {
    if constexpr (Loop::kDecodes && kMostTokens > 1) {
        if (tokens >= kTokensToDecodeFor) {
            IntSums* codes = static_cast<IntSums*>(spare);
            Loop::template decode<S>(tile, columns, codes);
            return multiply_groups<Loop, S, kMostTokens>(tile, columns, tokens, inputs, outputs,
                                                         codes);
        }
    }
    multiply_groups<Loop, S, kMostTokens>(tile, columns, tokens, inputs, outputs);
}

template <class Loop>
constexpr Kernel kKernel{Loop::kLayout, Loop::input_bytes, Loop::prepare,
                         multiply<Loop, kStripsForMany, Loop::kMostTokens>,
                         multiply<Loop, kStripsForOne, 1>};

}  // namespace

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
    }
    // clang-format on
    return nullptr;
}
