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

namespace {

using ggml::Tensor;

// The most that a waiting helper prefetches. It has to stay in the core's L2 cache.
constexpr size_t kMostPrefetchedBytes = 192 << 10;

// A lone token has registers to spare for a whole tile, and most cores read four streams faster
// than two. AMD's with AVX-512 are a tenth slower. There must also be enough tiles to share evenly.
int tile_size_for(const Tensor* op, int threads) {
    constexpr int kLeastTasksAThread = 8;
    const int64_t tokens = op->src[2] ? op->ne[2] : op->rows();
    const bool prefers_two = kStripRows == 16 && __builtin_cpu_is("amd");
    const bool is_large =
        op->elements() / (kTileStrips * kStripRows) >= kLeastTasksAThread * threads;
    return tokens == 1 && is_large && !prefers_two ? kTileStrips : kHalfTile;
}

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
          tile_size_(tile_size_for(op, threads)),
          tiles_(divide_up(weights_->ne[1], tile_size_ * kStripRows)),
          prepared_(scratch.take<uint8_t>(input_->rows() * input_stride_)),
          spare_strips_(scratch.take<uint8_t>(threads * kTileStrips * strip_stride_)),
          decoded_(scratch.take<uint8_t>(threads * decoded_bytes())),
          inputs_(scratch.take<const void*>(op->rows())),
          outputs_(scratch.take<float*>(op->rows())),
          starts_(scratch.take<int>(weights_->ne[2] + 2)),
          used_(scratch.take<int>(weights_->ne[2] + 1)) {}

    void compute(Team& team, bool packed) {
        if (team.index == 0) sort_by_matrix();
        if (weights_->ne[2] == 1) prefetch_tasks(team);
        prepare_inputs(team);
        uint8_t* spare = spare_strips_ + team.index * kTileStrips * strip_stride_;
        uint8_t* decoded = decoded_ + team.index * decoded_bytes();
        team.run_tasks([&] { return used_[0] * tiles_; },
                       [&](int64_t task) {
                           const int matrix = used_[1 + task / tiles_];
                           multiply(matrix, tile_at(matrix, task % tiles_), packed, spare, decoded);
                       });
    }

  private:
    size_t decoded_bytes() const { return staggered(kHalfTile * kStripRows * columns_); }

    // One strip from each quarter or half of the matrix. A strip past the end repeats the first.
    Tile tile_at(int matrix, int64_t index) const {
        Tile tile{tile_size_, {}, {}};
        for (int s = 0; s < tile_size_; s++) {
            const int64_t row = (index + s * tiles_) * kStripRows;
            tile.first_rows[s] = row < weights_->ne[1] ? row : tile.first_rows[0];
            tile.strips[s] = weights_->row(tile.first_rows[s], matrix);
        }
        return tile;
    }

    // Memory is idle during the set-up, so each thread prefetches the start of its own tasks. A
    // helper goes on for as long as it has to wait.
    void prefetch_tasks(const Team& team) const {
        constexpr size_t kStepBytes = 8 * kCacheLine;
        const Tile tile = tile_at(0, team.own_tasks(tiles_, team.index).first);
        const size_t own_bytes = tiles_ / team.count * kStripRows * weights_->nb[1];
        const size_t end = std::min(own_bytes, kMostPrefetchedBytes / tile_size_);
        for (size_t at = 0;
             at < lead_bytes(tile, 1) || (at < end && team.is_helper() && team.must_wait());) {
            for (const size_t stop = at + kStepBytes; at < stop; at += kCacheLine) {
                for (int s = 0; s < tile_size_; s++) prefetch(tile.strips[s] + at);
            }
        }
    }

    void prepare_inputs(const Team& team) {
        const int64_t* ne = input_->ne;
        for (auto [i, end] = team.part(input_->rows()); i < end; i++) {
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
        auto* run = kernel_.multiply;
        int rows[kTileStrips];
        bool whole = true;
        for (int s = 0; s < tile_size_; s++, spare += strip_stride_) {
            rows[s] = std::min<int64_t>(kStripRows, weights_->ne[1] - tile.first_rows[s]);
            whole = whole && rows[s] == kStripRows;
            if (s > 0 && tile.first_rows[s] == tile.first_rows[0]) {
                tile.strips[s] = tile.strips[0];
            } else if (!packed || rows[s] < kStripRows) {
                pack_rows(kernel_.layout, tile.strips[s], rows[s], weights_->nb[1], spare);
                tile.strips[s] = spare;
            }
        }
        if (whole)
            return run(tile, columns_, end - first, inputs_ + first, outputs_ + first, decoded);

        // A strip that lacks rows would write past the output row, so use a temporary buffer.
        Tile apart = tile;
        for (int s = 0; s < tile_size_; s++) apart.first_rows[s] = s * kStripRows;
        constexpr int kGroup = 8;
        float lanes[kGroup][kTileStrips * kStripRows], *outputs[kGroup];
        std::copy_n(lanes, kGroup, outputs);
        for (int entry = first; entry < end; entry += kGroup) {
            const int tokens = std::min(kGroup, end - entry);
            run(apart, columns_, tokens, inputs_ + entry, outputs, decoded);
            for (int t = 0; t < tokens; t++) {
                for (int s = 0; s < tile_size_; s++) {
                    std::copy_n(lanes[t] + s * kStripRows, rows[s],
                                outputs_[entry + t] + tile.first_rows[s]);
                }
            }
        }
    }

    const Tensor *op_, *weights_, *input_, *ids_;
    const Kernel& kernel_;
    int64_t columns_;
    size_t input_stride_, strip_stride_;
    int tile_size_;
    int64_t tiles_;  // per matrix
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

int64_t leader_floats(const Tensor* op) {
    return op->src[1]->elements();
}

void compute(const Tensor* op, Team& team, Planned planned) {
    Scratch scratch(team.work);
    Product(op, team.count, scratch).compute(team, planned.packed);
}

}  // namespace

const Operation kProduct{covers, work_size, leader_floats, compute};
