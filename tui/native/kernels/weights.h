// The buffers that hold weights, and the record of which tensors are packed.
//
// A matrix is packed in place, strip by strip. Leftover rows stay unpacked.
#pragma once

#include "ggml.h"

namespace weights {

// Hooks one of ggml's CPU buffers. llama.cpp's loader writes whole tensors, which can be packed on
// arrival. An RPC worker receives pieces without knowing their use, so it packs at first use.
void adopt(ggml::Buffer* buffer, bool pack_on_arrival);

// Whether this is a whole tensor of weights, of a type and shape that has a kernel.
bool packable(const ggml::Tensor* tensor);

bool is_ours(const ggml::Buffer* buffer);

struct State {
    bool packed = false;
    bool keep_plain = false;
};

// Packs the tensor unless `keep_plain` forbids it. The result lives as long as the tensor's buffer.
const State* pack(const ggml::Tensor* tensor);

// Unpacks the tensor for good, because code other than these kernels reads it or a view of it.
void keep_plain(const ggml::Tensor* tensor);

}  // namespace weights
