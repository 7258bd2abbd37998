// Attention for an encoder, whose keys and values come from the same pass and not from a KV cache.
// The operands have the shapes in attention.cpp, and the mask is optional.
//
// Every token is a query, so each lane of a vector takes one, and a task is a block of queries for
// one head. A lane adds its cells from first to last, and a masked cell adds an exact zero. So a
// text's results don't depend on where it lies in the batch, or on the width of a vector.
#include "operations.h"
#include "spans.h"

namespace {

using ggml::Tensor;
using ggml::Type;

constexpr int kVectors = 2, kQueries = kVectors * kLanes;  // in a block
constexpr int kChunkCells = 48;                            // that are converted to floats at a time
using Lanes = float[kQueries];

// sums[t] += scalars[t * across + i * along] * lanes[i], for t < count and i < length. With
// kFromZero, the sums start at zero.
template <bool kFromZero>
__attribute__((noinline)) void add_products(Lanes* sums, int count, const float* scalars,
                                            int64_t across, int64_t along, const Lanes* lanes,
                                            int length) {
    in_groups<kLanes == 16 ? 8 : 6>(count, [&](int first, auto size) LAMBDA_INLINE {
        constexpr int T = size, V = kVectors;
        RowFloats out[T][V], in[V];
        EACH_TOKEN EACH_PART out[t][v] =
            kFromZero ? RowFloats{} : MM(load_ps)(sums[first + t] + v * kLanes);
        const float* scalar = scalars + first * across;
        for (int i = 0; i < length; i++, scalar += along) {
            EACH_PART in[v] = MM(load_ps)(lanes[i] + v * kLanes);
            EACH_TOKEN {
                const RowFloats factor = MM(set1_ps)(scalar[t * across]);
                EACH_PART out[t][v] = MM(fmadd_ps)(in[v], factor, out[t][v]);
            }
        }
        EACH_TOKEN EACH_PART MM(store_ps)(sums[first + t] + v * kLanes, out[t][v]);
    });
}

// Computes one task at a time, in one thread's scratch memory.
class BlockAttention {
  public:
    BlockAttention(const Tensor* op, Scratch& scratch)
        : op_(op),
          in_(op),
          blocks_(divide_up(op->ne[2], kQueries)),
          queries_(scratch.take<Lanes>(in_.keys->ne[0])),
          sums_(scratch.take<Lanes>(in_.values->ne[0])),
          scores_(scratch.take<Lanes>(in_.keys->ne[1])),
          biases_(scratch.take<uint16_t[kQueries]>(in_.mask ? in_.keys->ne[1] : 0)),
          chunk_(scratch.take<float>(kChunkCells * std::max(in_.keys->ne[0], op->ne[0]))) {}

    int64_t tasks() const { return op_->ne[3] * blocks_ * op_->ne[1]; }

    void attend(int64_t task) {
        // Consecutive tasks share the copy of the mask, or without one a head's cells.
        const int64_t heads = op_->ne[1], blocks = op_->ne[3] * blocks_;
        const int64_t block = in_.mask ? task / heads : task % blocks;
        head_ = in_.mask ? task % heads : task / blocks;
        if (block != block_) open_block(block);
        const int64_t key_size = in_.keys->ne[0], value_size = in_.values->ne[0];
        for (int lane = 0; lane < kQueries; lane++) {
            const uint8_t* query = in_.queries->row(token(lane), head_, slice_);
            for (int64_t i = 0; i < key_size; i++) {
                queries_[i][lane] = reinterpret_cast<const float*>(query)[i];
            }
        }
        each_chunk(in_.keys, [&](int64_t at, int cells) {
            add_products<true>(scores_ + at, cells, chunk_, key_size, 1, queries_, key_size);
        });
        Lanes totals;
        weigh(totals);
        std::memset(sums_, 0, value_size * sizeof(Lanes));
        each_chunk(in_.values, [&](int64_t at, int cells) {
            add_products<false>(sums_, value_size, chunk_, 1, value_size, scores_ + at, cells);
        });
        for (int lane = 0; lane < tokens_; lane++) {
            float* out = reinterpret_cast<float*>(op_->row(head_, token(lane), slice_));
            const float share = totals[lane] == 0 ? 0 : 1 / totals[lane];
            for (int64_t i = 0; i < value_size; i++) out[i] = sums_[i][lane] * share;
        }
    }

  private:
    // Spare lanes repeat the last token.
    int64_t token(int lane) const { return first_token_ + std::min(lane, tokens_ - 1); }

    // Finds the range of cells that the block's queries see, and copies that part of the mask.
    void open_block(int64_t block) {
        block_ = block;
        slice_ = block / blocks_;
        first_token_ = block % blocks_ * kQueries;
        tokens_ = std::min<int64_t>(kQueries, op_->ne[2] - first_token_);
        first_ = 0, end_ = in_.keys->ne[1];
        if (!in_.mask) return;
        const uint16_t* rows[kQueries];
        for (int lane = 0; lane < kQueries; lane++) {
            const uint8_t* row = in_.mask->row(token(lane), 0, slice_ % in_.mask->ne[3]);
            rows[lane] = reinterpret_cast<const uint16_t*>(row);
        }
        const auto is_hidden = [&](int64_t cell) {
            constexpr uint16_t kHidden = 0xFC00;  // minus infinity
            return std::all_of(rows, rows + tokens_,
                               [&](auto row) { return row[cell] == kHidden; });
        };
        while (first_ < end_ && is_hidden(first_)) first_++;
        while (first_ < end_ && is_hidden(end_ - 1)) end_--;
        for (int64_t cell = first_; cell < end_; cell++) {
            for (int lane = 0; lane < kQueries; lane++) biases_[cell][lane] = rows[lane][cell];
        }
    }

    // Calls `visit(first cell, cells)` with those cells of the head in `chunk_`.
    template <class Visit>
    INLINE void each_chunk(const Tensor* cells, Visit visit) const {
        float* const chunk = chunk_;  // which the stores could otherwise change
        const int64_t size = cells->ne[0], slice = slice_ / (op_->ne[3] / cells->ne[3]);
        for (int64_t at = first_; at < end_; at += kChunkCells) {
            const int count = std::min<int64_t>(kChunkCells, end_ - at);
            for (int cell = 0; cell < count; cell++) {
                const uint8_t* from = cells->row(at + cell, head_ / in_.sharing, slice);
                prefetch(from + kChunkCells * cells->nb[1]);
                for (int64_t i = 0; i < size; i += 8) {
                    _mm256_storeu_ps(chunk + cell * size + i, load_f16(from + 2 * i));
                }
            }
            visit(at, count);
        }
    }

    // Rewrites the scores as weights, and gives each query's sum of them.
    void weigh(Lanes totals) const {
        const float sink = in_.sinks ? reinterpret_cast<float*>(in_.sinks->data)[head_] : -3e38f;
        const Softmax softmax = in_.softmax;
        constexpr int V = kVectors;
        RowFloats peaks[V], sums[V];
        EACH_PART peaks[v] = MM(set1_ps)(sink);
        for (int64_t cell = first_; cell < end_; cell++) {
            EACH_PART {
                float* scores = scores_[cell] + v * kLanes;
                const RowFloats bias =
                    in_.mask ? F16Cache::consecutive(biases_[cell] + v * kLanes) : RowFloats{};
                const RowFloats score = softmax.adjust(MM(load_ps)(scores), bias);
                MM(store_ps)(scores, score);
                peaks[v] = MM(max_ps)(score, peaks[v]);
            }
        }
        EACH_PART sums[v] = in_.sinks ? weight_at(sink - peaks[v]) : RowFloats{};
        for (int64_t cell = first_; cell < end_; cell++) {
            EACH_PART {
                float* scores = scores_[cell] + v * kLanes;
                const RowFloats weights = weight_at(MM(load_ps)(scores) - peaks[v]);
                MM(store_ps)(scores, weights);
                sums[v] += weights;
            }
        }
        EACH_PART MM(storeu_ps)(totals + v * kLanes, sums[v]);
    }

    const Tensor* op_;
    const Operands in_;
    const int64_t blocks_;  // in a slice
    Lanes *queries_, *sums_, *scores_;
    uint16_t (*biases_)[kQueries];
    float* chunk_;

    int64_t block_ = -1, slice_ = 0, head_ = 0, first_token_ = 0;
    int tokens_ = 0;
    int64_t first_ = 0, end_ = 0;  // of the cells
};

bool covers(const Tensor* op) {
    const Operands in(op);
    const bool is_uncached = !in.mask || (in.keys->src[0] && !in.keys->view_src);
    const bool alibi = op->op_params[1] != 0;
    return is_uncached && !op->src[5] && in.keys->type == Type::F16 &&
           in.values->type == Type::F16 && in.queries->type == Type::F32 &&
           in.values->ne[2] == in.keys->ne[2] && in.keys->ne[0] % 8 == 0 &&
           in.values->ne[0] % 8 == 0 && !alibi &&
           (!in.mask || (in.mask->type == Type::F16 && in.mask->ne[2] == 1));
}

size_t bytes_a_thread(const Tensor* op) {
    Scratch scratch;
    BlockAttention(op, scratch);
    return scratch.size();
}

size_t work_size(const Tensor* op, int threads) {
    return threads * bytes_a_thread(op);
}

int64_t leader_floats(const Tensor* op) {
    return op->elements();
}

void compute(const Tensor* op, Team& team, Planned) {
    Scratch scratch(team.work + team.index * bytes_a_thread(op));
    BlockAttention attention(op, scratch);
    team.run_tasks([&] { return attention.tasks(); },
                   [&](int64_t task) { attention.attend(task); });
}

}  // namespace

const Operation kEncoderAttention{covers, work_size, leader_floats, compute};
