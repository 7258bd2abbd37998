// Sums and products of two tensors. The second is repeated to fit, and with ADD_ID its rows are
// chosen by expert. ggml takes ten times as long to multiply a row by one number, which is how
// experts are weighted.
#include <functional>

#include "operations.h"

namespace {

using ggml::Tensor;

bool covers(const Tensor* op) {
    if (!op->src[0]->has_float_rows() || !op->src[1]->has_float_rows()) return false;
    return op->has_float_rows() && (op->src[1]->ne[0] == op->ne[0] || op->src[1]->ne[0] == 1);
}

int64_t leader_floats(const Tensor* op) {
    return op->elements();
}

const uint8_t* second_row(const Tensor* op, int64_t a, int64_t b, int64_t c) {
    const Tensor *second = op->src[1], *ids = op->src[2];
    if (!ids) return second->row(a % second->ne[1], b % second->ne[2], c % second->ne[3]);
    const int32_t id = *reinterpret_cast<const int32_t*>(ids->row(b) + a * ids->nb[0]);
    if (id < 0 || id >= second->ne[1]) std::abort();  // as ggml does
    return second->row(id);
}

template <class Combine>
void compute(const Tensor* op, Team& team, Planned) {
    const int64_t* ne = op->ne;
    const int64_t size = ne[0];
    const bool is_one_number = op->src[1]->ne[0] == 1;
    for (auto [row, end] = team.part(op->rows()); row < end; row++) {
        const int64_t a = row % ne[1], b = row / ne[1] % ne[2], c = row / ne[1] / ne[2];
        const float* x = reinterpret_cast<const float*>(op->src[0]->row(a, b, c));
        const float* y = reinterpret_cast<const float*>(second_row(op, a, b, c));
        float* out = reinterpret_cast<float*>(op->row(a, b, c));
        const float first = *y;
        int64_t i = 0;
        for (; i + 8 <= size; i += 8) {
            const Floats second = is_one_number ? _mm256_set1_ps(first) : _mm256_loadu_ps(y + i);
            _mm256_storeu_ps(out + i, Combine{}(_mm256_loadu_ps(x + i), second));
        }
        for (; i < size; i++) out[i] = Combine{}(x[i], is_one_number ? first : y[i]);
    }
}

}  // namespace

const Operation kAdd{covers, no_work, leader_floats, compute<std::plus<>>};
const Operation kMultiply{covers, no_work, leader_floats, compute<std::multiplies<>>};
