// The graph operations that the kernels compute instead of ggml.
#pragma once

#include "ggml.h"
#include "sequences.h"
#include "states.h"
#include "team.h"

// What is found out about an operation while its graph is planned.
struct Planned {
    bool packed;                   // whether the weights in `op->src[0]` are packed
    const sequences::Runs* runs;   // for attention
    const states::Places* places;  // for the delta net
};

struct Operation {
    bool (*covers)(const ggml::Tensor* op);
    size_t (*work_size)(const ggml::Tensor* op, int threads);
    // The size of the set-up and the merge, which a leader would do alone.
    int64_t (*leader_floats)(const ggml::Tensor* op);
    void (*compute)(const ggml::Tensor* op, Team& team, Planned planned);
};

inline size_t no_work(const ggml::Tensor*, int) {
    return 0;
}

// For an operation with no set-up and no merge.
inline int64_t only_tasks(const ggml::Tensor*) {
    return 0;
}

extern const Operation kProduct;    // MUL_MAT, and MUL_MAT_ID for experts
extern const Operation kEmbedding;  // GET_ROWS
extern const Operation kAttention;  // FLASH_ATTN_EXT
extern const Operation kDeltaNet;   // GATED_DELTA_NET
extern const Operation kAdd;        // ADD, and ADD_ID for experts
extern const Operation kMultiply;   // MUL
extern const Operation kNorm;       // RMS_NORM
extern const Operation kRanking;    // ARGSORT
extern const Operation kSoftCap;    // UNARY, for the tanh of logits

// FLASH_ATTN_EXT without a KV cache.
extern const Operation kEncoderAttention;

// The convolution before a recurrent layer.
extern const Operation kJoinHistory;  // CONCAT
extern const Operation kKeepHistory;  // SET_ROWS
extern const Operation kConvolution;  // SSM_CONV

// In an encoder.
extern const Operation kGelu;     // UNARY
extern const Operation kPadding;  // PAD
extern const Operation kCast;     // CPY
