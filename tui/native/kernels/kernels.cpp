#include "kernels.h"

#include "loops.h"

namespace {

constexpr size_t kLeadBytes = 2048;

// Fetches the weights that come next. With several groups of tokens, each fetches its share, so
// that memory is busy for as long as the arithmetic is. That overlap is what makes guesses cheap.
class WeightsAhead {
  public:
    WeightsAhead(const uint8_t* tile, size_t tile_bytes, int groups)
        : step_(divide_up(64 << kFraction, groups)),
          at_((reinterpret_cast<uintptr_t>(tile) + tile_bytes - tile_bytes / groups + kLeadBytes)
              << kFraction) {}

    INLINE void next() {
        __builtin_prefetch(reinterpret_cast<const void*>(at_ >> kFraction));
        at_ += step_;
    }
    INLINE void go_back(int bytes) { at_ -= step_ * bytes / 64; }

  private:
    static constexpr int kFraction = 6;  // bits, since a step is seldom a whole number of bytes
    uintptr_t step_, at_;
};

template <class Loop>
void multiply(const uint8_t* tile, int64_t columns, int tokens, const void* const* inputs,
              float* const* outputs, int64_t first_row) {
    const size_t tile_bytes = kTileRows * Loop::kLayout.row_bytes(columns);
    WeightsAhead ahead(tile, tile_bytes, divide_up(tokens, Loop::kMostTokens));
    multiply_tile<Loop>(tile, columns, tokens, inputs, outputs, first_row, ahead);
}

template <class Loop>
constexpr Kernel kKernel{Loop::kLayout, Loop::input_bytes, Loop::prepare, multiply<Loop>};

}  // namespace

const Kernel* kernel_for(ggml::Type type) {
    using ggml::Type;
    // clang-format off
    switch (type) {
        case Type::Q4_0:   return &kKernel<ByteLoop<Q4_0>>;
        case Type::Q5_0:   return &kKernel<ByteLoop<Q5_0>>;
        case Type::MXFP4:  return &kKernel<ByteLoop<MXFP4>>;
        case Type::Q4_K:   return &kKernel<ByteLoop<Q4_K>>;
        case Type::Q5_K:   return &kKernel<ByteLoop<Q5_K>>;
        case Type::Q6_K:   return &kKernel<ByteLoop<Q6_K>>;
        case Type::Q8_0:   return &kKernel<WordLoop<Q8_0>>;
        case Type::IQ4_NL: return &kKernel<WordLoop<IQ4_NL>>;
        case Type::IQ4_XS: return &kKernel<WordLoop<IQ4_XS>>;
        case Type::F32:    return &kKernel<FloatLoop<F32>>;
        case Type::F16:    return &kKernel<FloatLoop<F16>>;
        case Type::BF16:   return &kKernel<FloatLoop<BF16>>;
    }
    // clang-format on
    return nullptr;
}
