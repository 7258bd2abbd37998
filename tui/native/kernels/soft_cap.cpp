// The hyperbolic tangent, with which Gemma caps its logits. ggml calls the C library for each of a
// quarter of a million, on one thread for a token.
#include <algorithm>

#include "operations.h"

namespace {

using ggml::Tensor;

constexpr int64_t kTaskFloats = 8192;

// exp(x) - 1 for x from 0 to 20, without the cancellation near 0.
INLINE Floats exp_minus_one(Floats x) {
    const Floats n = _mm256_round_ps(x * 1.44269504f, _MM_FROUND_TO_NEAREST_INT);
    const Floats r = x - n * 0.693359375f + n * 2.12194440e-4f;  // log(2), in two parts
    Floats series = _mm256_set1_ps(1.f / 5040);
    for (float factorial : {720.f, 120.f, 24.f, 6.f, 2.f}) series = series * r + 1 / factorial;
    const Floats power = _mm256_castsi256_ps(_mm256_slli_epi32(_mm256_cvtps_epi32(n + 127), 23));
    return power * (series * r * r + r) + (power - 1);
}

INLINE Floats tanh_of(Floats x) {
    const Floats sign = _mm256_and_ps(x, _mm256_set1_ps(-0.f));
    const Floats size = _mm256_min_ps(_mm256_set1_ps(10), _mm256_xor_ps(x, sign));  // keeps NaN
    const Floats grown = exp_minus_one(size + size);
    return _mm256_or_ps(grown / (grown + 2), sign);
}

bool covers(const Tensor* op) {
    return ggml::call.op_description(op) == std::string_view("TANH") && op->has_float_rows() &&
           op->src[0]->has_float_rows() && op->ne[0] % 8 == 0 && op->ne[2] * op->ne[3] == 1 &&
           op->ne[0] >= kTaskFloats;
}

void compute(const Tensor* op, Team& team, Planned) {
    const int64_t parts = divide_up(op->ne[0], kTaskFloats);
    team.run_tasks([&] { return parts * op->ne[1]; },
                   [&](int64_t task) {
                       const auto* in = reinterpret_cast<float*>(op->src[0]->row(task / parts));
                       auto* out = reinterpret_cast<float*>(op->row(task / parts));
                       const int64_t first = task % parts * kTaskFloats;
                       const int64_t end = std::min(first + kTaskFloats, op->ne[0]);
                       for (int64_t i = first; i < end; i += 8) {
                           _mm256_storeu_ps(out + i, tanh_of(_mm256_loadu_ps(in + i)));
                       }
                   });
}

}  // namespace

const Operation kSoftCap{covers, no_work, only_tasks, compute};
