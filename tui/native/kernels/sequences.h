// Splitting an attention operation by sequence, with each one's cells in the order of their
// positions.
//
// llama.cpp lists cells in the order in which they lie in the KV cache. Where sequences share the
// cache, that order depends on the neighbours, and so would the rounding of a sum that followed it.
// No position reaches the operation, so they are read from llama.cpp's record of the cells.
#pragma once

#include <cstdint>
#include <vector>

#include "ggml.h"

namespace sequences {

// Consecutive tokens of one sequence, and the cells that they attend to.
struct Run {
    int64_t slice, first_token, tokens;
    const int32_t* cells;  // of each column of the mask; null if column i is cell i
    int64_t columns;
    int64_t first_position;  // of column 0: a sliding window starts in mid-sequence
    const uint8_t* mask;     // a row of f16 for each token
    size_t mask_row_bytes;
};

using Runs = std::vector<Run>;

// Finds the functions that read the record. Returns null, or the name of one that is missing.
const char* connect(void* llama_library);

// Names the `llama_memory_t` of this thread's next pass, if its cache holds several sequences.
// With null, a cell's index is taken for its position.
void set_memory(void* memory);

// For an attention operation that is being planned. The result lasts until `forget`.
const Runs& of(const ggml::Tensor* op);

// Whether some operation since `set_memory` had to keep the order of the cells.
bool missed_positions();

// Call this before a new graph is planned.
void forget();

}  // namespace sequences
