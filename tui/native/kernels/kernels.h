// The kernel for each type of weights.
#pragma once

#include "ggml.h"
#include "strips.h"

struct Kernel {
    Layout layout;
    size_t (*input_bytes)(int64_t columns);
    // Puts one token's activations in the form that `multiply` takes.
    void (*prepare)(const float* from, int64_t columns, void* input);
    // These write 8 outputs for each strip and token, and prefetch the memory after each strip.
    // `spare` is scratch memory, with one byte for each weight in a tile of kStripsForMany strips.
    using Multiply = void(const Tile& tile, int64_t columns, int tokens, const void* const* inputs,
                          float* const* outputs, void* spare);
    Multiply *multiply_many, *multiply_one;
};

// Null if the type has no kernel.
const Kernel* kernel_for(ggml::Type type);
