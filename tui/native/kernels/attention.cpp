// Attention that reads the KV cache once for all the queries of a forward pass.
//
//     queries  [key size, tokens, heads, slices]        mask   [columns, tokens, 1, slices]
//     keys     [key size, cells, KV heads, ...]         cells  [columns, slices]
//     values   [value size, cells, KV heads, ...]       out    [value size, heads, tokens, slices]
//
// Each span of the KV cache gives each query a partial softmax (a `Share`), and these are merged
// from first to last, as in flash attention. With few queries, a task is one span and the partial
// results are buffered, so that threads split the KV cache and not the heads. With many, a task is
// all the spans for one block of queries, merged as it goes. The arithmetic is the same either way.
#include "operations.h"
#include "spans.h"

namespace {

using ggml::Tensor;
using ggml::Type;

constexpr size_t kMostWaitingBytes = 8 << 20;

template <class Cache>
class Attention {
  public:
    Attention(const Tensor* op, int threads, Scratch& scratch)
        : op_(op), in_(op), size_(op->ne[0]), folded_(scratch.take<Share>(op->rows())) {
        const size_t waiting = (divide_up(in_.mask->ne[0], kSpanCells) + 1) * op->rows();
        by_span_ = waiting * size_ * sizeof(float) <= kMostWaitingBytes;
        waiting_shares_ = scratch.take<Share>(by_span_ ? waiting : 0);
        waiting_values_ = scratch.take<float>((by_span_ ? waiting : threads * kMostRows) * size_);
        Scratch one;
        SpanAttention<Cache>(in_, one);
        own_bytes_ = one.size();
        own_ = scratch.take<uint8_t>(threads * own_bytes_);
    }

    void compute(Team& team, const sequences::Runs& runs) {
        runs_ = &runs;
        Scratch own(own_ + team.index * own_bytes_);
        SpanAttention<Cache> attention(in_, own);
        const auto [first, end] = team.part(op_->rows());
        for (int64_t row = first; row < end; row++) begin(row);

        const auto count_tasks = [&] {
            cut(team.count);
            return by_span_ ? spans_ * blocks_ : blocks_;
        };
        team.run_tasks(count_tasks, [&](int64_t task) {
            if (!blocks_) cut(team.count);  // a helper doesn't count the tasks
            const Block block = block_at(task % blocks_);
            if (block.queries <= 0) return;  // a shorter run than the longest
            if (by_span_) {
                attend_to_span(attention, block, task / blocks_);
            } else {
                float* spare = waiting_values_ + team.index * kMostRows * size_;
                attend_to_all(attention, block, spare);
            }
        });
        team.wait_for_tasks();

        for (int64_t span = 0; by_span_ && span < spans_; span++) {
            for (int64_t row = first, at = span * op_->rows() + first; row < end; row++, at++) {
                folded_[row].fold(output(row), waiting_shares_[at], waiting_values_ + at * size_,
                                  size_);
            }
        }
        for (int64_t row = first; row < end; row++) {
            const float total = folded_[row].total == 0 ? 1 : folded_[row].total;
            float* out = output(row);
            for (int64_t i = 0; i < size_; i++) out[i] /= total;
        }
    }

  private:
    // Chooses the largest query blocks that still leave several tasks for each thread.
    void cut(int threads) {
        spans_ = 1;
        int64_t tokens = 0;
        for (const sequences::Run& run : *runs_) {
            spans_ = std::max(spans_, divide_up(lead_of(run) + run.columns, kSpanCells));
            tokens = std::max(tokens, run.tokens);
        }
        const int64_t heads = in_.keys->ne[2], queries = tokens * in_.sharing;
        const int64_t full_spans = std::max<int64_t>(spans_ - 1, 1);  // the last may be empty
        const int64_t wanted = divide_up(3 * threads, by_span_ ? full_spans : 1);
        queries_a_block_ = divide_up(queries, divide_up(queries, kMostQueries));
        query_parts_ = divide_up(queries, queries_a_block_);
        const int64_t most_heads =
            by_span_ ? kMostRows / queries_a_block_ : kMostQueries * 2 / queries_a_block_;
        heads_a_block_ = std::min(most_heads, divide_up(heads, divide_up(wanted, query_parts_)));
        head_parts_ = divide_up(heads, heads_a_block_);
        blocks_ = runs_->size() * head_parts_ * query_parts_;
    }

    Block block_at(int64_t index) const {
        Block block;
        block.first_query = index % query_parts_ * queries_a_block_;
        block.first_head = index / query_parts_ % head_parts_ * heads_a_block_;
        block.run = &(*runs_)[index / query_parts_ / head_parts_];
        block.heads = std::min(heads_a_block_, in_.keys->ne[2] - block.first_head);
        block.queries =
            std::min(queries_a_block_, block.run->tokens * in_.sharing - block.first_query);
        return block;
    }

    float* output(int64_t row) const { return reinterpret_cast<float*>(op_->data) + row * size_; }

    // Calls `visit(row of the block, row of the output)`.
    template <class Visit>
    void each_row(const Block& block, Visit visit) const {
        const int64_t first_token = block.run->slice * op_->ne[2] + block.run->first_token;
        block.each_row(in_.sharing, [&](int row, int64_t token, int64_t head) {
            visit(row, (first_token + token) * op_->ne[1] + head);
        });
    }

    // An attention sink is an initial score: it adds to the softmax's sum but has no value vector.
    void begin(int64_t row) {
        const int64_t head = row % op_->ne[1];
        folded_[row] =
            in_.sinks ? Share{reinterpret_cast<float*>(in_.sinks->data)[head], 1} : Share{};
        std::fill_n(output(row), size_, 0.f);
    }

    void attend_to_span(SpanAttention<Cache>& attention, const Block& block, int64_t span) {
        const int64_t first = span * op_->rows();
        each_row(block, [&](int i, int64_t row) {
            attention.outputs[i] = waiting_values_ + (first + row) * size_;
        });
        attention.attend(block, span);
        each_row(block,
                 [&](int i, int64_t row) { waiting_shares_[first + row] = attention.shares[i]; });
    }

    void attend_to_all(SpanAttention<Cache>& attention, const Block& block, float* spare) {
        each_row(block, [&](int i, int64_t) { attention.outputs[i] = spare + i * size_; });
        for (int64_t span = 0; span < spans_; span++) {
            attention.attend(block, span);
            each_row(block, [&](int i, int64_t row) {
                folded_[row].fold(output(row), attention.shares[i], attention.outputs[i], size_);
            });
        }
    }

    const Tensor* op_;
    const Operands in_;
    const sequences::Runs* runs_ = nullptr;
    int64_t size_;  // elements in a value head
    size_t own_bytes_;
    bool by_span_;
    int64_t spans_ = 0, blocks_ = 0;
    int64_t queries_a_block_ = 0, heads_a_block_ = 0, query_parts_ = 0, head_parts_ = 0;

    Share *folded_, *waiting_shares_;
    float* waiting_values_;
    uint8_t* own_;
};

bool covers(const Tensor* op) {
    const Operands in(op);
    const bool alibi = op->op_params[1] != 0;
    return (in.keys->type == Type::F16 || in.keys->type == Type::Q8_0) &&
           in.values->type == in.keys->type && in.queries->type == Type::F32 &&
           in.values->ne[2] == in.keys->ne[2] && in.keys->ne[0] % 8 == 0 &&
           in.values->ne[0] % 16 == 0 && in.mask && in.mask->type == Type::F16 &&
           in.mask->ne[2] == 1 && !alibi;
}

template <class Use>
void with_attention(const Tensor* op, int threads, Scratch& scratch, Use use) {
    if (op->src[1]->type == Type::F16) {
        use(Attention<F16Cache>(op, threads, scratch));
    } else {
        use(Attention<Q8_0Cache>(op, threads, scratch));
    }
}

size_t work_size(const Tensor* op, int threads) {
    Scratch scratch;
    with_attention(op, threads, scratch, [](auto&&) {});
    return scratch.size();
}

int64_t leader_floats(const Tensor* op) {
    return divide_up(Operands(op).mask->ne[0], kSpanCells) * op->elements();
}

void compute(const Tensor* op, Team& team, Planned planned) {
    Scratch scratch(team.work);
    with_attention(op, team.count, scratch,
                   [&](auto&& attention) { attention.compute(team, *planned.runs); });
}

}  // namespace

const Operation kAttention{covers, work_size, leader_floats, compute};
