// The graph operations that the kernels compute instead of ggml.
#pragma once

#include "ggml.h"
#include "sequences.h"
#include "team.h"

// What is found out about an operation while its graph is planned.
struct Planned {
    bool packed;                  // whether the weights in `op->src[0]` are packed
    const sequences::Runs* runs;  // for attention
};

struct Operation {
    bool (*covers)(const ggml::Tensor* op);
    size_t (*work_size)(const ggml::Tensor* op, int threads);
    // The size of the set-up and the merge, which a leader would do alone.
    int64_t (*leader_floats)(const ggml::Tensor* op);
    void (*compute)(const ggml::Tensor* op, Team& team, Planned planned);
};

extern const Operation kProduct;    // MUL_MAT, and MUL_MAT_ID for experts
extern const Operation kEmbedding;  // GET_ROWS
extern const Operation kAttention;  // FLASH_ATTN_EXT
// The same, without a KV cache.
extern const Operation kEncoderAttention;
