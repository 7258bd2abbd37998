// The kernel for each type of weights.
#pragma once

#include "ggml.h"
#include "strips.h"

struct Kernel {
    Layout layout;
    size_t (*input_bytes)(int64_t columns);
    // Puts one token's activations in the form that `multiply` takes.
    void (*prepare)(const float* from, int64_t columns, void* input);
    // Writes 16 outputs for each token, and fetches what follows each strip.
    void (*multiply)(const Tile& tile, int64_t columns, int tokens, const void* const* inputs,
                     float* const* outputs);
};

// Null for a type that has none.
const Kernel* kernel_for(ggml::Type type);
