// Letting the delta net read and write its states in llama.cpp's cache.
//
// llama.cpp's graph gathers each sequence's state from the cache, and afterwards copies the new
// state and its snapshots, for rolling back, from the operation's output to the cache. Where
// nothing else reads those copies, they are skipped. In any other graph they stay.
#pragma once

#include <vector>

#include "ggml.h"

namespace states {

class Places {
  public:
    explicit Places(const ggml::Tensor* net) : op(net) {}

    const float* before(int64_t sequence) const;
    // The state as it was `back` tokens before the end of the pass.
    float* after(int64_t sequence, int64_t back) const;

    const ggml::Tensor* op;
    const ggml::Tensor *gather = nullptr, *store = nullptr;  // the copies that are skipped
    bool defers = false;         // whether the snapshots may be records (see deferred.h)
    std::vector<int32_t> cells;  // that `gather` would read
};

// Call this for each operation that is planned, in order. Returns whether it is skipped.
bool absorbs(const ggml::Tensor* op);

// For a delta net that is being planned. The result lasts until `forget`.
const Places& of(const ggml::Tensor* op);

// Call this before a new graph is planned.
void forget();

}  // namespace states
