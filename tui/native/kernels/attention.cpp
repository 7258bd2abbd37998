// Attention that reads the cache once for all the queries of a pass.
//
//     queries  [key size, tokens, heads, slices]        mask   [columns, tokens, 1, slices]
//     keys     [key size, cells, cache heads, ...]      cells  [columns, slices]: each one's cell
//     values   [value size, cells, cache heads, ...]    out    [value size, heads, tokens, slices]
//
// For each query:
//
//     for column:  score = key . query              16 cells are packed as a tile of weights
//     weights = softmax(scores)
//     for column:  out += weight * value            in order; a hidden cell adds an exact zero
//
// A task is some neighbouring cache heads and some of the queries that share each. Since no task
// splits the cells, how the work is cut can't change a sum.
#include "loops.h"
#include "operations.h"
#include "softmax.h"
#include "work.h"

namespace {

using ggml::Tensor;
using ggml::Type;

constexpr int kTileRows = 2 * kStripRows;
constexpr int kMostQueries = 48;          // in a task, over all its heads
constexpr int64_t kMostScores = 1 << 20;  // in a task, which bounds the scratch in a long context
constexpr size_t kStretchBytes = 1024;    // of each cell, which memory delivers at full speed
constexpr int kValueCells = 32;           // staged at a time
constexpr uint16_t kHidden = 0xFC00;      // minus infinity, in the mask

// Fetches a task's stretch of each of the cells that come next.
class CellsAhead {
  public:
    CellsAhead(const uint8_t* cell, size_t stride, int cells, int stretch, int groups)
        : cell_(cell), stride_(stride), gap_(cells / 2 * stride), stretch_(stretch), step_(divide_up(64, groups)) {}

    INLINE void next() {
        __builtin_prefetch(cell_ + at_);
        __builtin_prefetch(cell_ + at_ + gap_);
        at_ += step_;
        if (at_ >= stretch_) at_ = 0, cell_ += stride_;
    }

  private:
    const uint8_t* cell_;
    size_t stride_, gap_;
    int stretch_, step_, at_ = 0;
};

// How each type of cache is read: the loop for keys, and the form in which values are staged.
struct F16Cache {
    using Keys = FloatLoop<F16>;
    using Values = FloatLoop<F16>;
    static INLINE void stage(const uint8_t* from, int64_t size, uint8_t* to) {
        for (int64_t at = 0; at < 2 * size; at += 32) store(to + at, load(from + at));
    }
};

struct Q8_0Cache {
    using Keys = WideLoop<Q8_0>;
    using Values = FloatLoop<F32>;
    static INLINE void stage(const uint8_t* from, int64_t size, uint8_t* to) {
        for (int64_t at = 0; at < size; at += 32, from += Q8_0::kLayout.block_bytes) {
            const Floats scale = _mm256_cvtph_ps(_mm_broadcastw_epi16(load_64(from)));
            UNROLL for (int i = 0; i < 32; i += 8) {
                const Floats codes = _mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(load_64(from + 2 + i)));
                _mm256_storeu_ps(reinterpret_cast<float*>(to) + at + i, scale * codes);
            }
        }
    }
};

// How an operation is cut into tasks.
struct Cut {
    int64_t sharing;  // query heads for each cache head
    int64_t queries_a_task, heads_a_task, query_parts, head_parts;

    Cut(const Tensor* op, int threads) {
        const Tensor *query = op->src[0], *keys = op->src[1], *mask = op->src[3];
        const int64_t heads = keys->ne[2];
        sharing = query->ne[2] / heads;
        const int64_t queries = query->ne[1] * sharing;
        const int64_t most = std::clamp<int64_t>(kMostScores / mask->ne[0], 6, kMostQueries);
        // With fewer cache heads than threads, reading them more than once is the lesser evil.
        const int64_t parts = std::max(divide_up(queries, most), divide_up(threads, heads));
        queries_a_task = divide_up(queries, parts);
        heads_a_task = std::min<int64_t>({most / queries_a_task, heads / (2 * threads),
                                          divide_up(kStretchBytes, keys->nb[2])});
        heads_a_task = std::max<int64_t>(heads_a_task, 1);
        query_parts = divide_up(queries, queries_a_task);
        head_parts = divide_up(heads, heads_a_task);
    }
};

// One thread's tasks, and its scratch.
template <class Cache>
class Attender {
    using Keys = typename Cache::Keys;
    using Values = typename Cache::Values;

  public:
    Attender(const Tensor* op, const Cut& cut, Scratch& scratch)
        : op_(op),
          query_(op->src[0]),
          keys_(op->src[1]),
          values_(op->src[2]),
          mask_(op->src[3]),
          cut_(cut),
          key_bytes_(Keys::kLayout.row_bytes(keys_->ne[0])),
          staged_bytes_(Values::kLayout.row_bytes(values_->ne[0])),
          input_stride_(staggered(Keys::input_bytes(keys_->ne[0]))),
          score_stride_(staggered(mask_->ne[0] * sizeof(float)) / sizeof(float)),
          cells_(scratch.take<int32_t>(mask_->ne[0])),
          stage_(scratch.take<uint8_t>(
              std::max(kTileRows * key_bytes_, kValueCells * staged_bytes_))),
          inputs_(scratch.take<uint8_t>(cut.heads_a_task * cut.queries_a_task * input_stride_)),
          scores_(scratch.take<float>(cut.heads_a_task * cut.queries_a_task * score_stride_)) {}

    void attend(int64_t task) {
        first_head_ = task % cut_.head_parts * cut_.heads_a_task;
        heads_ = std::min(cut_.heads_a_task, keys_->ne[2] - first_head_);
        task /= cut_.head_parts;
        first_query_ = task % cut_.query_parts * cut_.queries_a_task;
        queries_ = std::min(cut_.queries_a_task, query_->ne[1] * cut_.sharing - first_query_);
        slice_ = task / cut_.query_parts;
        find_cells();
        set_up_queries();
        score();
        weigh();
        add_values();
        for (int i = 0; i < heads_ * queries_; i++) {
            for (int64_t at = 0; at < op_->ne[0]; at++) outputs_[i][at] /= totals_[i];
        }
    }

  private:
    // The task's queries are numbered head by head, and within a head token by token.
    int64_t token_of(int i) const { return (first_query_ + i % queries_) / cut_.sharing; }
    int64_t head_of(int i) const {
        const int64_t cache_head = first_head_ + i / queries_;
        return cache_head * cut_.sharing + (first_query_ + i % queries_) % cut_.sharing;
    }
    const uint8_t* mask_row(int64_t token) const {
        return mask_->row(token, 0, slice_ % mask_->ne[3]);
    }
    const uint8_t* cached(const Tensor* cache, int64_t column) const {
        return cache->row(cells_[column], first_head_, slice_ / (query_->ne[3] / cache->ne[3]));
    }

    // Sets the columns to go over, as whole tiles, and the cell of each. A column that no query
    // sees may hold anything, even NaN, so it reads a cell that is seen instead.
    void find_cells() {
        const Tensor* listed = op_->src[5];
        const auto* list = listed ? reinterpret_cast<const int32_t*>(listed->row(slice_)) : nullptr;
        const int64_t columns = mask_->ne[0];
        std::fill_n(cells_, columns, -1);
        for (int64_t token = token_of(0), last = token_of(queries_ - 1); token <= last; token++) {
            const auto* mask = reinterpret_cast<const uint16_t*>(mask_row(token));
            for (int64_t i = 0; i < columns; i++) cells_[i] &= mask[i] == kHidden ? -1 : 0;
        }
        int64_t first = 0, end = columns;
        while (end > 0 && (cells_[end - 1] || (list && list[end - 1] < 0))) end--;
        while (first < end && cells_[first]) first++;
        first_column_ = first / kTileRows * kTileRows;
        end_column_ = divide_up(end, kTileRows) * kTileRows;
        for (int64_t i = first_column_; i < end_column_; i++) {
            const int64_t column = cells_[i] ? first : i;
            cells_[i] = list ? std::max(list[column], 0) : column;
        }
    }

    void set_up_queries() {
        for (int i = 0; i < heads_ * queries_; i++) {
            const uint8_t* query = query_->row(token_of(i), head_of(i), slice_);
            uint8_t* input = inputs_ + i * input_stride_;
            Keys::prepare(reinterpret_cast<const float*>(query), keys_->ne[0], input);
            input_rows_[i] = input;
            score_rows_[i] = scores_ + i * score_stride_;
            outputs_[i] = reinterpret_cast<float*>(op_->row(head_of(i), token_of(i), slice_));
            std::fill_n(outputs_[i], op_->ne[0], 0.f);
        }
    }

    // Fetching from `column` on. Past the keys come the values, and past those nothing new.
    CellsAhead ahead_at(const Tensor* cache, int64_t column, int cells) const {
        if (column >= end_column_) cache = values_, column = first_column_;
        return CellsAhead(cached(cache, column), cache->nb[1], cells, heads_ * cache->nb[2],
                          divide_up(queries_, Keys::kMostTokens));
    }

    void score() {
        uint8_t* const strips[2] = {stage_, stage_ + kStripRows * key_bytes_};
        for (int64_t column = first_column_; column < end_column_; column += kTileRows) {
            CellsAhead ahead = ahead_at(keys_, column + kTileRows, kTileRows);
            const Tile tile{{strips[0], strips[1]}, {column, column + kStripRows}};
            const uint8_t* keys[kTileRows];
            for (int lane = 0; lane < kTileRows; lane++) keys[lane] = cached(keys_, column + lane);
            for (int i = 0; i < heads_ * queries_; i += queries_) {
                EACH_HALF {
                    pack_strip(Keys::kLayout, keys + half * kStripRows, key_bytes_, strips[half]);
                }
                multiply_tile<Keys>(tile, keys_->ne[0], queries_, input_rows_ + i, score_rows_ + i,
                                    ahead);
                for (const uint8_t*& key : keys) key += keys_->nb[2];
            }
        }
    }

    void weigh() {
        float parameters[3];  // the scale, ALiBi's bias and the soft cap
        std::memcpy(parameters, op_->op_params, sizeof parameters);
        const Softmax softmax{parameters[0], parameters[2]};
        const Tensor* sinks = op_->src[4];
        for (int i = 0; i < heads_ * queries_; i++) {
            const float sink = sinks ? reinterpret_cast<float*>(sinks->data)[head_of(i)] : -INFINITY;
            totals_[i] = softmax.weigh(score_rows_[i] + first_column_,
                                       mask_row(token_of(i)) + 2 * first_column_,
                                       end_column_ - first_column_, sink);
        }
    }

    void add_values() {
        for (int64_t column = first_column_; column < end_column_; column += kValueCells) {
            CellsAhead ahead = ahead_at(values_, column + kValueCells, kValueCells);
            const int count = std::min<int64_t>(kValueCells, end_column_ - column);
            const uint8_t* values[kValueCells];
            for (int i = 0; i < count; i++) values[i] = cached(values_, column + i);
            for (int head = 0; head < heads_; head++) {
                for (int i = 0; i < count; i++) {
                    Cache::stage(values[i] + head * values_->nb[2], values_->ne[0],
                                 stage_ + i * staged_bytes_);
                }
                in_groups<Values::kMostTokens>(queries_, [&](int first, auto size) {
                    add_staged<size>(head * queries_ + first, column, count, ahead);
                });
            }
        }
    }

    // A staged value's elements stand in for a tile's rows, 16 at a time.
    template <int T>
    __attribute__((noinline)) void add_staged(int first, int64_t column, int count,
                                              CellsAhead& shared) const {
        CellsAhead ahead = shared;
        const void* weights[T];
        EACH_TOKEN weights[t] = score_rows_[first + t] + column;
        for (int64_t at = 0; at < values_->ne[0]; at += kTileRows) {
            Floats out[T][2];
            EACH_TOKEN EACH_HALF out[t][half] = _mm256_loadu_ps(outputs_[first + t] + at + 8 * half);
            const uint8_t* staged = stage_ + Values::kLayout.row_bytes(at);
            const Tile tile{{staged, staged + Values::kLayout.row_bytes(kStripRows)}, {}};
            Values::template add<T>(tile, staged_bytes_, count, weights, out, ahead);
            EACH_TOKEN EACH_HALF _mm256_storeu_ps(outputs_[first + t] + at + 8 * half, out[t][half]);
        }
        shared = ahead;
    }

    const Tensor *op_, *query_, *keys_, *values_, *mask_;
    const Cut& cut_;
    size_t key_bytes_, staged_bytes_, input_stride_, score_stride_;
    int32_t* cells_;
    uint8_t *stage_, *inputs_;
    float* scores_;

    // The task in hand.
    int64_t slice_, first_head_, first_query_, first_column_, end_column_;
    int heads_, queries_;
    const void* input_rows_[kMostQueries];
    float *score_rows_[kMostQueries], *outputs_[kMostQueries], totals_[kMostQueries];
};

bool covers(const Tensor* op) {
    const Tensor *query = op->src[0], *keys = op->src[1], *values = op->src[2], *mask = op->src[3];
    const bool alibi = op->op_params[1] != 0;
    return (keys->type == Type::F16 || keys->type == Type::Q8_0) && values->type == keys->type &&
           query->type == Type::F32 && values->ne[2] == keys->ne[2] &&
           values->ne[0] % kTileRows == 0 && mask && mask->type == Type::F16 &&
           mask->ne[0] % kTileRows == 0 && mask->ne[2] == 1 && !alibi;
}

template <class Cache>
size_t scratch_a_thread(const Tensor* op, const Cut& cut) {
    Scratch scratch;
    Attender<Cache>(op, cut, scratch);
    return scratch.size();
}

// With no thread, it only deals out the scratch.
template <class Cache>
void run(const Tensor* op, int threads, Scratch& scratch, const ggml::Thread* thread) {
    const Cut cut(op, threads);
    Tasks tasks(scratch, threads);
    const size_t each = scratch_a_thread<Cache>(op, cut);
    uint8_t* memory = scratch.take<uint8_t>(threads * each);
    if (!thread) return;
    Scratch own(memory + thread->index * each);
    Attender<Cache> attender(op, cut, own);
    tasks.start(*thread);
    tasks.run(*thread, cut.head_parts * cut.query_parts * op->ne[3],
              [&](int64_t task) { attender.attend(task); });
}

auto* runner(const Tensor* op) {
    return op->src[1]->type == Type::F16 ? run<F16Cache> : run<Q8_0Cache>;
}

// OpenMP may grant fewer threads than were planned for, and those take larger tasks.
size_t work_size(const Tensor* op, int threads) {
    size_t size = 0;
    for (int granted = 1; granted <= threads; granted++) {
        Scratch scratch;
        runner(op)(op, granted, scratch, nullptr);
        size = std::max(size, scratch.size());
    }
    return size;
}

void compute(const Tensor* op, const ggml::Thread& thread, bool) {
    Scratch scratch(thread.work);
    runner(op)(op, thread.count, scratch, &thread);
}

}  // namespace

const Operation kAttention{covers, work_size, compute};
