// Sorting a token's scores, to choose its experts. A score's rank is the number of scores that come
// before it. For a few hundred, counting those takes a tenth as long as a sort's missed branches.
#include <algorithm>

#include "operations.h"

namespace {

using ggml::Tensor;

constexpr int kMostScores = 512;
constexpr int32_t kDescending = 1;

bool covers(const Tensor* op) {
    return op->src[0]->has_float_rows() && op->op_params[0] == kDescending &&
           op->ne[0] <= kMostScores && op->ne[0] % 8 == 0 && op->ne[2] * op->ne[3] == 1;
}

// Equal scores keep their order. Scores are compared as integers, so NaN has a rank too.
void sort_row(const uint8_t* scores, int count, int32_t* order) {
    int32_t keys[kMostScores];
    std::memcpy(keys, scores, count * sizeof(float));
    for (int i = 0; i < count; i++) keys[i] ^= keys[i] < 0 ? INT32_MAX : 0;
    std::fill_n(order, count, -1);
    for (int first = 0; first < count; first += 8) {
        const Ints own = load(keys + first);
        Ints higher = {};
        for (int i = 0; i < count; i += 8) {
            UNROLL for (int j = 0; j < 8; j++) {
                const Ints other = _mm256_set1_epi32(keys[i + j]);
                higher = _mm256_sub_epi32(higher, _mm256_cmpgt_epi32(other, own));
            }
        }
        int32_t ranks[8];
        store(ranks, higher);
        for (int i = 0; i < 8; i++) *std::find(order + ranks[i], order + count, -1) = first + i;
    }
}

void compute(const Tensor* op, Team& team, Planned) {
    team.run_tasks([&] { return op->ne[1]; },
                   [&](int64_t row) {
                       sort_row(op->src[0]->row(row), op->ne[0],
                                reinterpret_cast<int32_t*>(op->row(row)));
                   });
}

}  // namespace

const Operation kRanking{covers, no_work, only_tasks, compute};
