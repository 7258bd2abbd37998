#include "kernels.h"

#include "loops.h"

namespace {

constexpr size_t kLeadBytes = 2048;

// Fetches the weights that come next. With several groups of tokens, each fetches its share, so
// that memory is busy for as long as the arithmetic is. That overlap is what makes guesses cheap.
class WeightsAhead {
  public:
    WeightsAhead(const Tile& tile, size_t strip_bytes, int bytes_a_call, int groups)
        : step_(divide_up(bytes_a_call, groups)),
          at_(address(tile.strips[0]) + strip_bytes - strip_bytes / groups + kLeadBytes),
          gap_(address(tile.strips[1]) - address(tile.strips[0])) {}

    INLINE void next() {
        __builtin_prefetch(reinterpret_cast<const void*>(at_));
        __builtin_prefetch(reinterpret_cast<const void*>(at_ + gap_));
        at_ += step_;
    }

  private:
    static uintptr_t address(const void* pointer) { return reinterpret_cast<uintptr_t>(pointer); }
    uintptr_t step_, at_, gap_;
};

template <class Loop>
void multiply(const Tile& tile, int64_t columns, int tokens, const void* const* inputs,
              float* const* outputs) {
    WeightsAhead ahead(tile, kStripRows * Loop::kLayout.row_bytes(columns),
                       Loop::Fetch::kBytesACall, divide_up(tokens, Loop::kMostTokens));
    multiply_tile<Loop>(tile, columns, tokens, inputs, outputs, ahead);
}

template <class Loop>
constexpr Kernel kKernel{Loop::kLayout, Loop::input_bytes, Loop::prepare, multiply<Loop>};

}  // namespace

const Kernel* kernel_for(ggml::Type type) {
    using ggml::Type;
    // clang-format off
    switch (type) {
        case Type::Q4_0:   return &kKernel<NarrowLoop<Q4_0>>;
        case Type::Q5_0:   return &kKernel<NarrowLoop<Q5_0>>;
        case Type::MXFP4:  return &kKernel<NarrowLoop<MXFP4>>;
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
