// RMS norm. ggml adds the squares one after another, so each addition waits for the last.
#include <cmath>

#include "operations.h"

namespace {

using ggml::Tensor;

constexpr int kStep = 16;

bool covers(const Tensor* op) {
    return op->has_float_rows() && op->src[0]->has_float_rows() && op->ne[0] % kStep == 0;
}

int64_t leader_floats(const Tensor* op) {
    return op->elements();
}

// In doubles, as in ggml, so that the order of the sum hardly ever shows in the result.
float mean_square(const float* values, int64_t size) {
    __m256d sums[kStep / 4] = {};
    for (int64_t at = 0; at < size; at += kStep) {
        UNROLL for (int i = 0; i < kStep / 4; i++) {
            const __m128 four = _mm_loadu_ps(values + at + 4 * i);
            sums[i] += _mm256_cvtps_pd(four * four);
        }
    }
    const __m256d sum = (sums[0] + sums[1]) + (sums[2] + sums[3]);
    return ((sum[0] + sum[1]) + (sum[2] + sum[3])) / size;
}

void compute(const Tensor* op, Team& team, Planned) {
    float epsilon;
    std::memcpy(&epsilon, op->op_params, sizeof epsilon);
    const int64_t* ne = op->ne;
    const int64_t size = ne[0];
    for (auto [row, end] = team.part(op->rows()); row < end; row++) {
        const int64_t a = row % ne[1], b = row / ne[1] % ne[2], c = row / ne[1] / ne[2];
        const float* from = reinterpret_cast<const float*>(op->src[0]->row(a, b, c));
        float* to = reinterpret_cast<float*>(op->row(a, b, c));
        const float scale = 1 / std::sqrt(mean_square(from, size) + epsilon);
        for (int64_t i = 0; i < size; i += 8) {
            _mm256_storeu_ps(to + i, _mm256_loadu_ps(from + i) * scale);
        }
    }
}

}  // namespace

const Operation kNorm{covers, no_work, leader_floats, compute};
