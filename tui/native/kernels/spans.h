// Attention over one span of the cache, for a block of queries:
//
//     for cell:  score = key . query           16 keys are packed and multiplied as a tile
//     weights = softmax(scores)
//     for cell:  out += weight * value         in order; a hidden cell adds an exact zero
//
// Each step goes through the cells in order, and through all the block's heads within a cell,
// which is how the cache lies in memory. Read a head at a time, it arrives at half the speed.
#pragma once

#include "loops.h"
#include "softmax.h"
#include "work.h"

// Spans are cut at multiples of this in the cache itself, so where they end depends on no pass.
constexpr int kSpanCells = 128;
constexpr int kTileCells = 2 * kStripRows;
constexpr int kMostQueries = 48;  // of a block, for each cache head
constexpr int kMostRows = 512;    // and over all its heads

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

// The operands of an attention operation.
struct Operands {
    const ggml::Tensor *queries, *keys, *values, *mask, *sinks, *cells;
    int sharing;  // query heads for each cache head
    Softmax softmax;

    explicit Operands(const ggml::Tensor* op)
        : queries(op->src[0]),
          keys(op->src[1]),
          values(op->src[2]),
          mask(op->src[3]),
          sinks(op->src[4]),
          cells(op->src[5]),
          sharing(queries->ne[2] / keys->ne[2]) {
        std::memcpy(&softmax.scale, &op->op_params[0], sizeof(float));
        std::memcpy(&softmax.cap, &op->op_params[2], sizeof(float));
    }

    // The cell of each of the mask's columns, padded with -1. Without a list they are the same.
    const int32_t* list(int64_t slice) const {
        return cells ? reinterpret_cast<const int32_t*>(cells->row(slice)) : nullptr;
    }
    // A sliding window's list starts in the middle of a span, this many cells in.
    int lead(int64_t slice) const { return cells ? std::max(list(slice)[0], 0) % kSpanCells : 0; }
    int64_t columns(int64_t slice) const {
        const int32_t* first = list(slice);
        if (!first) return mask->ne[0];
        return std::partition_point(first, first + mask->ne[0], [](int c) { return c >= 0; }) - first;
    }
};

// Some cache heads, and the same queries of each. A cache head's queries are numbered token by
// token, and within a token by query head. The block's rows are numbered cache head by cache head.
struct Block {
    int64_t slice, first_head, first_query;
    int heads, queries;

    // Calls `visit(row, token, query head)` for each row.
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

// Fetches a block's stretch of each of a tile's cells, as two streams.
class CellsAhead {
  public:
    CellsAhead(const uint8_t* cell, size_t stride, int stretch, int step)
        : cell_(cell), stride_(stride), stretch_(stretch), step_(step) {}

    INLINE void next() {
        __builtin_prefetch(cell_ + at_);
        __builtin_prefetch(cell_ + at_ + kStripRows * stride_);
        at_ += step_;
        if (at_ >= stretch_) at_ = 0, cell_ += stride_;
    }

  private:
    const uint8_t* cell_;
    size_t stride_;
    int stretch_, step_, at_ = 0;
};

// One thread's scratch, and its work on a span.
template <class Cache>
class SpanAttention {
    using Keys = typename Cache::Keys;
    using Values = typename Cache::Values;

  public:
    // The caller fills these for each row of the block, and reads the results from `shares`.
    const void** inputs;  // the query, as Keys::prepare gives it
    float** outputs;      // where its weighted values go
    Share* shares;

    SpanAttention(const Operands& operands, Scratch& scratch)
        : inputs(scratch.take<const void*>(kMostRows)),
          outputs(scratch.take<float*>(kMostRows)),
          shares(scratch.take<Share>(kMostRows)),
          in_(operands),
          key_bytes_(Keys::kLayout.row_bytes(in_.keys->ne[0])),
          value_bytes_(Values::kLayout.row_bytes(in_.values->ne[0])),
          stage_(scratch.take<uint8_t>(kTileCells * std::max(key_bytes_, value_bytes_))),
          scores_(scratch.take<float[kSpanCells]>(kMostRows)),
          masks_(scratch.take<uint16_t[kSpanCells]>(kMostQueries)) {}

    void attend(const Block& block, int64_t span) {
        block_ = block;
        if (!find_cells(span)) {
            std::fill_n(shares, block.heads * block.queries, Share{});
            return;
        }
        score();
        const int64_t first_token = block.first_query / in_.sharing;
        block.each_row(in_.sharing, [&](int row, int64_t token, int64_t) {
            const uint16_t* mask = masks_[token - first_token];
            shares[row] = in_.softmax.weigh(scores_[row] + first_, mask + first_, end_ - first_);
        });
        add_values();
    }

  private:
    // Copies the span's part of the mask, and sets the whole tiles to go over. False if none.
    bool find_cells(int64_t span) {
        constexpr uint16_t kHidden = 0xFC00;  // minus infinity
        const int64_t start = span * kSpanCells - in_.lead(block_.slice);
        const int from = std::max<int64_t>(-start, 0);
        const int to = std::clamp<int64_t>(in_.columns(block_.slice) - start, from, kSpanCells);
        const int64_t first_token = block_.first_query / in_.sharing;
        const int64_t last_token = (block_.first_query + block_.queries - 1) / in_.sharing;
        bool seen[kSpanCells] = {};
        for (int64_t token = first_token; token <= last_token; token++) {
            const uint8_t* whole = in_.mask->row(token, 0, block_.slice % in_.mask->ne[3]);
            uint16_t* mask = masks_[token - first_token];
            std::fill_n(mask, kSpanCells, kHidden);
            std::memcpy(mask + from, whole + 2 * (start + from), 2 * (to - from));
            for (int i = 0; i < kSpanCells; i++) seen[i] |= mask[i] != kHidden;
        }
        const int first = std::find(seen, seen + kSpanCells, true) - seen;
        if (first == kSpanCells) return false;
        int end = kSpanCells;
        while (!seen[end - 1]) end--;
        first_ = first / kTileCells * kTileCells;
        end_ = divide_up(end, kTileCells) * kTileCells;
        // A cell that no query sees may hold anything, even NaN, so a seen one is read instead.
        const int32_t* list = in_.list(block_.slice);
        for (int i = first_; i < end_; i++) {
            const int64_t column = start + (seen[i] ? i : first);
            cells_[i] = list ? list[column] : column;
        }
        return true;
    }

    const uint8_t* cached(const ggml::Tensor* cache, int64_t cell) const {
        const int64_t slice = cache->ne[3] == 1 ? 0 : block_.slice / (in_.queries->ne[3] / cache->ne[3]);
        return cache->row(cell, block_.first_head, slice);
    }

    // What is read after the tile at `at`: the next one, then the values, then the next span's keys.
    template <class Loop>
    CellsAhead after(const ggml::Tensor* cache, int at) const {
        int64_t cell = cells_[at + kTileCells - 1] + 1;
        if (at + kTileCells == end_ && cache == in_.keys) {
            cache = in_.values, cell = cells_[first_];
        } else if (at + kTileCells == end_) {
            cache = in_.keys;
        }
        const int step = divide_up(Loop::Fetch::kBytesACall, divide_up(block_.queries, Loop::kMostTokens));
        return CellsAhead(cached(cache, cell), cache->nb[1], block_.heads * cache->nb[2], step);
    }

    void score() {
        uint8_t* const strips[2] = {stage_, stage_ + kStripRows * key_bytes_};
        for (int at = first_; at < end_; at += kTileCells) {
            CellsAhead ahead = after<Keys>(in_.keys, at);
            const uint8_t* keys[kTileCells];
            for (int i = 0; i < kTileCells; i++) keys[i] = cached(in_.keys, cells_[at + i]);
            float* rows[kMostQueries];
            for (int query = 0; query < block_.queries; query++) rows[query] = scores_[query];
            for (int head = 0; head < block_.heads; head++) {
                EACH_HALF pack_strip(Keys::kLayout, keys + half * kStripRows, key_bytes_, strips[half]);
                const int64_t place = head * block_.queries * kSpanCells + at;
                const Tile tile{{strips[0], strips[1]}, {place, place + kStripRows}};
                multiply_tile<Keys>(tile, in_.keys->ne[0], block_.queries,
                                    inputs + head * block_.queries, rows, ahead);
                for (const uint8_t*& key : keys) key += in_.keys->nb[2];
            }
        }
    }

    void add_values() {
        for (int at = first_; at < end_; at += kTileCells) {
            CellsAhead ahead = after<FloatLoop<F16>>(in_.values, at);
            const uint8_t* values[kTileCells];
            for (int i = 0; i < kTileCells; i++) values[i] = cached(in_.values, cells_[at + i]);
            for (int head = 0; head < block_.heads; head++) {
                for (int i = 0; i < kTileCells; i++) {
                    Cache::stage(values[i] + head * in_.values->nb[2], in_.values->ne[0],
                                 stage_ + i * value_bytes_);
                }
                in_groups<Values::kMostTokens>(block_.queries, [&](int first, auto size) {
                    add_staged<size>(head * block_.queries + first, at, ahead);
                });
            }
        }
    }

    // A staged value's elements stand in for a tile's rows, 16 at a time.
    template <int T>
    __attribute__((noinline)) void add_staged(int row, int at, CellsAhead& shared) const {
        CellsAhead ahead = shared;
        const void* weights[T];
        EACH_TOKEN weights[t] = scores_[row + t] + at;
        for (int64_t i = 0; i < in_.values->ne[0]; i += 2 * kStripRows) {
            Floats out[T][2] = {};
            if (at > first_) {
                EACH_TOKEN EACH_HALF out[t][half] = _mm256_loadu_ps(outputs[row + t] + i + 8 * half);
            }
            const uint8_t* staged = stage_ + Values::kLayout.row_bytes(i);
            const Tile tile{{staged, staged + Values::kLayout.row_bytes(kStripRows)}, {}};
            Values::template add<T>(tile, value_bytes_, kTileCells, weights, out, ahead);
            EACH_TOKEN EACH_HALF _mm256_storeu_ps(outputs[row + t] + i + 8 * half, out[t][half]);
        }
        shared = ahead;
    }

    const Operands& in_;
    size_t key_bytes_, value_bytes_;
    uint8_t* stage_;
    float (*scores_)[kSpanCells];
    uint16_t (*masks_)[kSpanCells];

    Block block_;
    int first_, end_;  // within the span
    int32_t cells_[kSpanCells];
};
