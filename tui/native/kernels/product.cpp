// Matrix multiplication, for dense layers and for experts.
//
//     weights  [columns, rows, matrices]
//     dense    input [columns, a, b, c]               ->  [rows, a, b, c]; b chooses the matrix
//     experts  input [columns, 1 or chosen, tokens]   ->  [rows, chosen, tokens]; ids choose it
//
// Either way, each output row is one matrix times one input row. The input rows are grouped by
// matrix, and a task multiplies one tile by all the input rows of its matrix.
#include <algorithm>

#include "ahead.h"
#include "kernels.h"
#include "operations.h"
#include "work.h"

namespace {

using ggml::Tensor;

class Product {
  public:
    Product(const Tensor* op, int threads, Scratch& scratch)
        : op_(op),
          weights_(op->src[0]),
          input_(op->src[1]),
          ids_(op->src[2]),
          kernel_(*kernel_for(weights_->type)),
          columns_(weights_->ne[0]),
          input_stride_(staggered(kernel_.input_bytes(columns_))),
          strip_stride_(staggered(kStripRows * weights_->nb[1])),
          strips_((ids_ ? op->ne[2] : op->ne[1]) == 1 ? kStripsForOne : kStripsForMany),
          tiles_(divide_up(weights_->ne[1], strips_ * kStripRows)),
          tasks_(scratch, threads),
          prepared_(scratch.take<uint8_t>(input_->rows() * input_stride_)),
          spare_strips_(scratch.take<uint8_t>(threads * strips_ * strip_stride_)),
          decoded_(scratch.take<uint8_t>(threads * decoded_bytes())),
          inputs_(scratch.take<const void*>(op->rows())),
          outputs_(scratch.take<float*>(op->rows())),
          starts_(scratch.take<int>(weights_->ne[2] + 2)),
          used_(scratch.take<int>(weights_->ne[2] + 1)) {}

    void compute(const ggml::Thread& thread, bool packed) {
        if (thread.index == thread.count - 1) sort_by_matrix();
        if (weights_->ne[2] == 1) fetch_start(tile_at(0, tiles_ * thread.index / thread.count));
        prepare_inputs(thread);
        tasks_.start(thread);
        uint8_t* spare = spare_strips_ + thread.index * strips_ * strip_stride_;
        uint8_t* decoded = decoded_ + thread.index * decoded_bytes();
        tasks_.run(thread, used_[0] * tiles_, [&](int64_t task) {
            const int matrix = used_[1 + task / tiles_];
            multiply(matrix, tile_at(matrix, task % tiles_), packed, spare, decoded);
        });
    }

  private:
    size_t decoded_bytes() const { return staggered(kStripsForMany * kStripRows * columns_); }

    // One strip from each half or quarter of the matrix. A strip past the end repeats the first.
    Tile tile_at(int matrix, int64_t index) const {
        Tile tile{};
        for (int s = 0; s < strips_; s++) {
            const int64_t row = (index + s * tiles_) * kStripRows;
            tile.first_rows[s] = row < weights_->ne[1] ? row : tile.first_rows[0];
            tile.strips[s] = weights_->row(tile.first_rows[s], matrix);
        }
        return tile;
    }

    // Prefetches the first weights, since the memory bus is idle while activations are quantized.
    void fetch_start(const Tile& tile) const {
        for (size_t at = 0; at < kLeadBytes; at += kCacheLine) {
            for (int s = 0; s < strips_; s++) __builtin_prefetch(tile.strips[s] + at);
        }
    }

    void prepare_inputs(const ggml::Thread& thread) {
        const int64_t* ne = input_->ne;
        const int64_t end = divide_up(input_->rows() * (thread.index + 1), thread.count);
        for (int64_t i = divide_up(input_->rows() * thread.index, thread.count); i < end; i++) {
            const uint8_t* row = input_->row(i % ne[1], i / ne[1] % ne[2], i / ne[1] / ne[2]);
            kernel_.prepare(reinterpret_cast<const float*>(row), columns_,
                            prepared_ + i * input_stride_);
        }
    }

    // Calls `visit(matrix, input row, output)` for each row of the output.
    template <class Visit>
    void each_output(Visit visit) const {
        for (int64_t c = 0; c < op_->ne[3]; c++) {
            for (int64_t b = 0; b < op_->ne[2]; b++) {
                for (int64_t a = 0; a < op_->ne[1]; a++) {
                    const int64_t matrix = ids_ ? reinterpret_cast<const int32_t*>(ids_->row(b))[a]
                                                : b / (op_->ne[2] / weights_->ne[2]);
                    float* output = reinterpret_cast<float*>(op_->row(a, b, c));
                    if (matrix < 0 || matrix >= weights_->ne[2]) {  // ggml's "no expert" is -1
                        std::fill_n(output, op_->ne[0], 0.f);
                        continue;
                    }
                    visit(matrix, a % input_->ne[1] + (b + c * op_->ne[2]) * input_->ne[1], output);
                }
            }
        }
    }

    // A counting sort. Afterwards matrix m has entries starts_[m] to starts_[m + 1].
    void sort_by_matrix() {
        const int matrices = weights_->ne[2];
        std::fill_n(starts_, matrices + 2, 0);
        each_output([&](int64_t matrix, int64_t, float*) { starts_[matrix + 2]++; });
        used_[0] = 0;
        for (int matrix = 0; matrix < matrices; matrix++) {
            if (starts_[matrix + 2]) used_[++used_[0]] = matrix;
            starts_[matrix + 2] += starts_[matrix + 1];
        }
        each_output([&](int64_t matrix, int64_t input, float* output) {
            const int entry = starts_[matrix + 1]++;
            inputs_[entry] = prepared_ + input * input_stride_;
            outputs_[entry] = output;
        });
    }

    void multiply(int matrix, Tile tile, bool packed, uint8_t* spare, uint8_t* decoded) const {
        const int first = starts_[matrix], end = starts_[matrix + 1];
        auto* run = strips_ == kStripsForOne ? kernel_.multiply_one : kernel_.multiply_many;
        int rows[kStripsForOne];
        bool whole = true;
        for (int s = 0; s < strips_; s++, spare += strip_stride_) {
            rows[s] = std::min<int64_t>(kStripRows, weights_->ne[1] - tile.first_rows[s]);
            whole = whole && rows[s] == kStripRows;
            if (!packed || rows[s] < kStripRows) {
                pack_rows(kernel_.layout, tile.strips[s], rows[s], weights_->nb[1], spare);
                tile.strips[s] = spare;
            }
        }
        if (whole)
            return run(tile, columns_, end - first, inputs_ + first, outputs_ + first, decoded);

        // A strip of fewer than 8 rows would write past the output row, so use a temporary buffer.
        Tile apart = tile;
        for (int s = 0; s < strips_; s++) apart.first_rows[s] = s * kStripRows;
        for (int entry = first; entry < end; entry++) {
            float lanes[kStripsForOne * kStripRows], *output = lanes;
            run(apart, columns_, 1, inputs_ + entry, &output, decoded);
            for (int s = 0; s < strips_; s++) {
                std::copy_n(lanes + s * kStripRows, rows[s], outputs_[entry] + tile.first_rows[s]);
            }
        }
    }

    const Tensor *op_, *weights_, *input_, *ids_;
    const Kernel& kernel_;
    int64_t columns_;
    size_t input_stride_, strip_stride_;
    int strips_;     // per tile
    int64_t tiles_;  // per matrix
    Tasks tasks_;
    uint8_t *prepared_, *spare_strips_, *decoded_;
    const void** inputs_;
    float** outputs_;
    int* starts_;
    int* used_;  // the number of matrices that have any input, followed by their indices
};

bool covers(const Tensor* op) {
    const Tensor *input = op->src[1], *ids = op->src[2];
    return op->type == ggml::Type::F32 && input->type == ggml::Type::F32 &&
           input->nb[0] == sizeof(float) && (!ids || ids->nb[0] == sizeof(int32_t));
}

size_t work_size(const Tensor* op, int threads) {
    Scratch scratch;
    Product(op, threads, scratch);
    return scratch.size();
}

void compute(const Tensor* op, const ggml::Thread& thread, bool packed) {
    Scratch scratch(thread.work);
    Product(op, thread.count, scratch).compute(thread, packed);
}

}  // namespace

const Operation kProduct{covers, work_size, compute};
