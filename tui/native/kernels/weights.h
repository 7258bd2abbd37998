// The memory that holds weights, and which of them are packed.
//
// A matrix is packed as whole strips, each in the place of its rows. Rows left over stay as they
// are.
#pragma once

#include "ggml.h"

namespace weights {

// Takes charge of one of ggml's plain buffers. llama.cpp's loader hands over whole tensors, which
// can be packed on arrival. A worker gets pieces, of it knows not what, so it packs at first use.
void adopt(ggml::Buffer* buffer, bool pack_on_arrival);

// Whether this is a whole tensor of weights, of a type and shape that has a kernel.
bool packable(const ggml::Tensor* tensor);

bool is_ours(const ggml::Buffer* buffer);

struct State {
    bool packed = false;
    bool keep_plain = false;
};

// Packs the tensor unless it must stay plain. The result lives as long as its buffer.
const State* pack(const ggml::Tensor* tensor);

// Something other than our kernels reads this tensor, or a view of it.
void keep_plain(const ggml::Tensor* tensor);

}  // namespace weights
