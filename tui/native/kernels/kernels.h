// The kernel for each type of weights.
#pragma once

#include "ggml.h"
#include "strips.h"

struct Kernel {
    Layout layout;
    size_t (*input_bytes)(int64_t columns);
    // Puts one token's activations in the form that `multiply` takes.
    void (*prepare)(const float* from, int64_t columns, void* input);
    // Writes an output for each row and token, and prefetches the memory after each strip.
    // `spare` is scratch memory, with one byte for each weight in half a tile.
    void (*multiply)(const Tile& tile, int64_t columns, int tokens, const void* const* inputs,
                     float* const* outputs, void* spare);
};

// Does 8-bit multiply-adds in registers, as fast as the loops' instructions can, and returns how
// many. It is the benchmarks' yardstick.
int64_t multiply_in_registers(int64_t rounds);

// Null if the type has no kernel.
const Kernel* kernel_for(ggml::Type type);
