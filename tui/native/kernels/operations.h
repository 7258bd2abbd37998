// The operations of a graph that the kernels compute in ggml's place.
#pragma once

#include "ggml.h"

struct Operation {
    bool (*covers)(const ggml::Tensor* op);
    size_t (*work_size)(const ggml::Tensor* op, int threads);
    // `packed` says whether the weights in its first source are.
    void (*compute)(const ggml::Tensor* op, const ggml::Thread& thread, bool packed);
};

extern const Operation kProduct;    // MUL_MAT, and MUL_MAT_ID for experts
extern const Operation kEmbedding;  // GET_ROWS
extern const Operation kAttention;  // FLASH_ATTN_EXT
