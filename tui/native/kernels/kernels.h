// The kernel for each type of weights.
#pragma once

#include "ggml.h"
#include "tiles.h"

struct Kernel {
    Layout layout;
    size_t (*input_bytes)(int64_t columns);
    // Puts one token's activations in the form that `multiply` takes.
    void (*prepare)(const float* from, int64_t columns, void* input);
    // Writes outputs[t][first_row] to outputs[t][first_row + 15], and fetches the next tile.
    void (*multiply)(const uint8_t* tile, int64_t columns, int tokens, const void* const* inputs,
                     float* const* outputs, int64_t first_row);
};

// Null for a type that has none.
const Kernel* kernel_for(ggml::Type type);
