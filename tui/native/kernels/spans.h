// Attention over one span (kSpanCells cells) of the KV cache, for a block of queries:
//
//     for cell:  score = key . query           in 8 lanes, which are then added in one order
//     weights = softmax(scores)
//     for cell:  out += weight * value         in order; a masked cell adds an exact zero
//
// Each step takes a few cells, and goes through all the block's heads within them, which matches
// the KV cache's layout in memory. Reading one head at a time is half as fast.
#pragma once

#include "cells.h"
#include "ggml.h"
#include "groups.h"
#include "scratch.h"
#include "sequences.h"
#include "softmax.h"

#define EACH_PART UNROLL for (int v = 0; v < V; v++)

// Spans start at multiples of this position in a sequence, so they don't depend on the batch.
constexpr int kSpanCells = 128;
constexpr int kMostQueries = 48;  // queries in a block, for each KV head
constexpr int kMostRows = 512;    // queries in a block, over all its KV heads

// The operands of an attention operation.
struct Operands {
    const ggml::Tensor *queries, *keys, *values, *mask, *sinks;
    int sharing;  // query heads for each KV head
    Softmax softmax;

    explicit Operands(const ggml::Tensor* op)
        : queries(op->src[0]),
          keys(op->src[1]),
          values(op->src[2]),
          mask(op->src[3]),
          sinks(op->src[4]),
          sharing(queries->ne[2] / keys->ne[2]) {
        std::memcpy(&softmax.scale, &op->op_params[0], sizeof(float));
        std::memcpy(&softmax.cap, &op->op_params[2], sizeof(float));
    }
};

// The offset of a run's first cell in its span: a sliding window can start mid-span.
INLINE int lead_of(const sequences::Run& run) {
    return run.first_position % kSpanCells;
}

// A range of KV heads, and the same range of a run's queries for each. A KV head's queries are
// ordered by token, and then by query head. The block's rows are ordered by KV head, and then by
// query.
struct Block {
    const sequences::Run* run;
    int64_t first_head, first_query;
    int heads, queries;

    // Calls `visit(row, token, query head)` for each row. Tokens count from the run's first.
    template <class Visit>
    INLINE void each_row(int sharing, Visit visit) const {
        for (int head = 0, row = 0; head < heads; head++) {
            int64_t token = first_query / sharing, member = first_query % sharing;
            for (int query = 0; query < queries; query++, row++) {
                visit(row, token, (first_head + head) * sharing + member);
                if (++member == sharing) member = 0, token++;
            }
        }
    }
};

// Computes attention over one span at a time, in one thread's scratch memory.
template <class Cache>
class SpanAttention {
  public:
    // For each row of the block: where to write its weighted values, and its partial softmax.
    float** outputs;
    Share* shares;

    SpanAttention(const Operands& operands, Scratch& scratch)
        : outputs(scratch.take<float*>(kMostRows)),
          shares(scratch.take<Share>(kMostRows)),
          in_(operands),
          queries_(scratch.take<const float*>(kMostRows)),
          spare_(scratch.take<float>(kCells * std::max(in_.keys->ne[0], in_.values->ne[0]))),
          scores_(scratch.take<float[kSpanCells]>(kMostRows)),
          masks_(scratch.take<uint16_t[kSpanCells]>(kMostQueries)) {}

    void attend(const Block& block, int64_t span) {
        block_ = block;
        if (!find_cells(span)) {
            std::fill_n(shares, block.heads * block.queries, Share{});
            return;
        }
        prefetch_first_cells(in_.keys);
        block.each_row(in_.sharing, [&](int row, int64_t token, int64_t head) {
            const uint8_t* query =
                in_.queries->row(block.run->first_token + token, head, block.run->slice);
            queries_[row] = reinterpret_cast<const float*>(query);
        });
        score();
        prefetch_first_cells(in_.values);
        const int64_t first_token = block.first_query / in_.sharing;
        block.each_row(in_.sharing, [&](int row, int64_t token, int64_t) {
            const uint16_t* mask = masks_[token - first_token];
            shares[row] = in_.softmax.weigh(scores_[row] + first_, mask + first_, end_ - first_);
        });
        add_values();
    }

  private:
    using Element = typename Cache::Element;

    // Copies the span's part of the mask, and sets the range of cells to visit, aligned to 8.
    // Returns false if every cell is masked.
    bool find_cells(int64_t span) {
        constexpr uint16_t kHidden = 0xFC00;  // minus infinity
        const sequences::Run& run = *block_.run;
        const int64_t start = span * kSpanCells - lead_of(run);
        const int from = std::max<int64_t>(-start, 0);
        const int to = std::clamp<int64_t>(run.columns - start, from, kSpanCells);
        if (from == to) return false;
        const int64_t first_token = block_.first_query / in_.sharing;
        const int64_t last_token = (block_.first_query + block_.queries - 1) / in_.sharing;
        bool seen[kSpanCells] = {};
        for (int64_t token = first_token; token <= last_token; token++) {
            const uint8_t* whole = run.mask + token * run.mask_row_bytes;
            uint16_t* mask = masks_[token - first_token];
            std::fill_n(mask, kSpanCells, kHidden);
            std::memcpy(mask + from, whole + 2 * (start + from), 2 * (to - from));
            for (int i = 0; i < kSpanCells; i++) seen[i] |= mask[i] != kHidden;
        }
        const int first = std::find(seen, seen + kSpanCells, true) - seen;
        if (first == kSpanCells) return false;
        int end = kSpanCells;
        while (!seen[end - 1]) end--;
        first_ = first / 8 * 8;
        end_ = divide_up(end, 8) * 8;
        // A cell masked for every query may hold anything, even NaN, so read an unmasked one
        // instead.
        for (int i = first_; i < end_; i++) {
            const int64_t column = start + (seen[i] ? i : first);
            cells_[i] = run.cells ? run.cells[column] : column;
        }
        return true;
    }

    // The block's first KV head in cell `at` of the span.
    INLINE const uint8_t* cell_at(const ggml::Tensor* cache, int at) const {
        const int64_t slice = block_.run->slice / (in_.queries->ne[3] / cache->ne[3]);
        return cache->row(cells_[at], block_.first_head, slice);
    }

    // How far prefetching leads. The fewer heads a block has, the sooner it is through a cell.
    INLINE int cells_ahead(const ggml::Tensor* cache) const {
        constexpr size_t kBytesAhead = 4096;
        return std::max<int>(2 * kCells, kBytesAhead / (block_.heads * cache->nb[2]));
    }

    void prefetch_first_cells(const ggml::Tensor* cache) const {
        const size_t bytes = block_.heads * cache->nb[2];
        for (int at = first_, end = std::min(end_, at + cells_ahead(cache)); at < end; at++) {
            const uint8_t* cell = cell_at(cache, at);
            for (size_t line = 0; line < bytes; line += kCacheLine) prefetch(cell + line);
        }
    }

    // Calls `visit(heads, first row, at)` with one KV head of cells `at` to `at + kCells`.
    template <class Visit>
    INLINE void each_head(const ggml::Tensor* cache, Visit visit) const {
        const int64_t size = cache->ne[0], head_bytes = cache->nb[2];
        const int lead = cells_ahead(cache);
        for (int at = first_; at < end_; at += kCells) {
            const uint8_t* cells[kCells];
            ptrdiff_t ahead[kCells];  // another sequence's cells may lie between this one's
            UNROLL for (int i = 0; i < kCells; i++) {
                cells[i] = cell_at(cache, at + i);
                const int later = at + i + (at + i + lead < end_ ? lead : 0);
                ahead[i] = (cells_[later] - cells_[at + i]) * ptrdiff_t(cache->nb[1]);
            }
            for (int head = 0; head < block_.heads; head++) {
                const Element* heads[kCells];
                UNROLL for (int i = 0; i < kCells; i++) {
                    for (int64_t line = 0; line < head_bytes; line += kCacheLine) {
                        prefetch(cells[i] + ahead[i] + line);
                    }
                    heads[i] = Cache::open(cells[i], size, spare_ + i * size);
                    cells[i] += head_bytes;
                }
                visit(heads, head * block_.queries, at);
            }
        }
    }

    __attribute__((noinline)) void score() {
        each_head(in_.keys, [&](const Element* const* keys, int row, int at) LAMBDA_INLINE {
            in_groups<kLanes == 16 ? 8 : 3>(
                block_.queries, [&](int first, auto size)
                                    LAMBDA_INLINE { score_group<size>(keys, row + first, at); });
        });
    }

    template <int T>
    INLINE void score_group(const Element* const* keys, int row, int at) const {
        RowFloats sums[T][kCellVectors];
        clear(sums);
        const float* queries[T];
        EACH_TOKEN queries[t] = queries_[row + t];
        for (int64_t i = 0, size = in_.keys->ne[0]; i < size; i += 8) {
            RowFloats query[T];
            EACH_TOKEN query[t] = eight_for_each(queries[t] + i);
            UNROLL for (int v = 0; v < kCellVectors; v++) {
                const RowFloats key = Cache::eight_each(keys, v, i);
                EACH_TOKEN sums[t][v] = MM(fmadd_ps)(key, query[t], sums[t][v]);
            }
        }
        EACH_TOKEN _mm_storeu_ps(scores_[row + t] + at, sum_each(sums[t]));
    }

    __attribute__((noinline)) void add_values() {
        for (int row = 0; row < block_.heads * block_.queries; row++) {
            std::fill_n(outputs[row], in_.values->ne[0], 0.f);
        }
        each_head(in_.values, [&](const Element* const* values, int row, int at) LAMBDA_INLINE {
            in_groups<kLanes == 16 ? 8 : 6>(
                block_.queries, [&](int first, auto size)
                                    LAMBDA_INLINE { add_group<size>(values, row + first, at); });
        });
    }

    template <int T>
    INLINE void add_group(const Element* const* values, int row, int at) const {
        float* out[T];
        EACH_TOKEN out[t] = outputs[row + t];
        float weights[T][kCells];  // a copy, which the stores to `out` can't change
        EACH_TOKEN std::memcpy(weights[t], scores_[row + t] + at, sizeof weights[t]);
        constexpr int V = 16 / kLanes;
        for (int64_t i = 0, size = in_.values->ne[0]; i < size; i += 16) {
            RowFloats sums[T][V], value[V];
            EACH_TOKEN EACH_PART sums[t][v] = MM(loadu_ps)(out[t] + i + 8 * v);
            UNROLL for (int cell = 0; cell < kCells; cell++) {
                EACH_PART value[v] = Cache::consecutive(values[cell] + i + 8 * v);
                EACH_TOKEN {
                    const RowFloats weight = MM(set1_ps)(weights[t][cell]);
                    EACH_PART sums[t][v] = MM(fmadd_ps)(value[v], weight, sums[t][v]);
                }
            }
            EACH_TOKEN EACH_PART MM(storeu_ps)(out[t] + i + 8 * v, sums[t][v]);
        }
    }

    const Operands& in_;
    const float** queries_;
    float* spare_;
    float (*scores_)[kSpanCells];
    uint16_t (*masks_)[kSpanCells];

    Block block_;
    int first_, end_;  // within the span
    int32_t cells_[kSpanCells];
};
