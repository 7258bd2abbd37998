// The graph operations that the kernels compute instead of ggml.
#pragma once

#include "ggml.h"

struct Operation {
    bool (*covers)(const ggml::Tensor* op);
    size_t (*work_size)(const ggml::Tensor* op, int threads);
    // `packed` says whether the weights in `op->src[0]` are packed.
    void (*compute)(const ggml::Tensor* op, const ggml::Thread& thread, bool packed);
};

extern const Operation kProduct;    // MUL_MAT, and MUL_MAT_ID for experts
extern const Operation kEmbedding;  // GET_ROWS
extern const Operation kAttention;  // FLASH_ATTN_EXT
