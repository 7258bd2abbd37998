// Snapshots of a recurrent state that are computed only if they are read.
//
// A pass over a draft must leave the state after each token, of which the next pass reads one. To
// write them all takes a tenth of the pass. So only the first token's state is written. Each later
// one's place in the cache gets a record of the updates that lead to it, which give the same bits.
//
// The delta net reads such records. Before anything else reads the cache, they are settled.
#pragma once

#include "ggml.h"
#include "rows.h"
#include "scratch.h"

namespace deferred {

constexpr int kSize = 128;  // a head's state is this many rows of this many floats
constexpr int kMostUpdates = 31;

// What one token does to a head:  row = row * decay + key * the row's delta
struct Update {
    float key[kSize], deltas[kSize], decay;

    // For the part of a row from `at` on. `kept` and `delta` are broadcasts of the decay and
    // the row's delta.
    INLINE RowFloats applied_to(RowFloats part, RowFloats kept, RowFloats delta, int at) const {
        return MM(fmadd_ps)(MM(loadu_ps)(key + at), delta, part * kept);
    }
};

// One head's state, as an earlier state and the updates since.
struct Record {
    uint64_t mark[2];  // random, so that no state can be taken for a record
    const float* start;
    int count;
    Update updates[kMostUpdates];

    // Takes a copy of the record at `head`. If that is a state, there are no updates.
    void read(const float* head);
    // Leaves the first `some` updates at `head`.
    void write(float* head, int some) const;
    // Computes these rows of the state.
    void replay(int first_row, int rows, float* to) const;
};
static_assert(sizeof(Record) <= kSize * kSize * sizeof(float));

// Lets the states in this buffer be deferred. No other device may be able to copy from it.
void adopt(ggml::Buffer* buffer);

// Whether records may be written to this cache. If so, it is watched from now on.
bool begin(const ggml::Tensor* cache);

// Whether `op` reads a cache that is watched.
bool is_read_by(const ggml::Tensor* op);

// Replaces the records that `op` may read with states. All of the graph's threads must call it.
void settle(const ggml::Tensor* op, const ggml::Thread& thread);

}  // namespace deferred
