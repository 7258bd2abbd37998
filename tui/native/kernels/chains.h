// Running consecutive small operations as one, with no barrier between them.
//
// ggml ends every operation with a barrier. In a pass of a small model over a few tokens, those
// barriers and the small operations take a third of the time, and memory is idle meanwhile. So
// small operations are chained to the one before them, and ggml is told to skip them. The first
// thread leads through the chain (see team.h).
#pragma once

#include "operations.h"
#include "weights.h"

namespace chains {

// Call this for each operation of a graph, in order, while ggml plans it. `operation` is its
// kernel, or null to use ggml's, and `weights` is null unless the kernel reads any.
void plan(const ggml::Tensor* op, int threads, const Operation* operation,
          const weights::State* weights);

// While a graph is planned: tells ggml to skip an operation, or to compute it after all.
void skip(const ggml::Tensor* op, bool is_skipped);

// Whether a planned operation is in no chain, and isn't skipped.
bool is_left_to_ggml(const ggml::Tensor* op);

// Computes `op` and what is chained to it. Returns false if `op` is left to ggml.
bool compute(const ggml::Tensor* op, const ggml::Thread& thread);

// The next call of `plan` on this thread is for a new graph. `compute` implies it.
void end_graph();

}  // namespace chains
