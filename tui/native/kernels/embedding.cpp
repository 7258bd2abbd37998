// Embedding lookup in a packed matrix. Many models tie their input and output embeddings, and
// without this the matrix would have to be in memory both packed and unpacked.
#include "kernels.h"
#include "operations.h"

namespace {

using ggml::Tensor;

bool covers(const Tensor* op) {
    const Tensor *table = op->src[0], *ids = op->src[1];
    return op->type == ggml::Type::F32 && table->ne[2] == 1 && ids->rows() == 1;
}

size_t work_size(const Tensor* op, int threads) {
    return threads * staggered(op->src[0]->nb[1]);
}

int64_t leader_floats(const Tensor* op) {
    return op->elements();
}

void compute(const Tensor* op, Team& team, Planned planned) {
    const Tensor *table = op->src[0], *ids = op->src[1];
    const size_t row_bytes = table->nb[1];
    uint8_t* spare = team.work + team.index * staggered(row_bytes);
    for (auto [i, end] = team.part(ids->ne[0]); i < end; i++) {
        const int64_t id = *reinterpret_cast<const int32_t*>(ids->data + i * ids->nb[0]);
        if (id < 0 || id >= table->ne[1]) std::abort();  // as ggml does
        const uint8_t* row = table->row(id);
        const int lane = id % kStripRows;
        if (planned.packed && id - lane + kStripRows <= table->ne[1]) {
            const Layout& layout = kernel_for(table->type)->layout;
            unpack_row(layout, table->row(id - lane), lane, row_bytes, spare);
            row = spare;
        }
        if (table->type == ggml::Type::F32) {
            std::memcpy(op->row(i), row, row_bytes);
        } else {
            float* out = reinterpret_cast<float*>(op->row(i));
            ggml::call.type_traits(table->type)->to_float(row, out, table->ne[0]);
        }
    }
}

}  // namespace

const Operation kEmbedding{covers, work_size, leader_floats, compute};
