// The gated delta net: the recurrent layer of Qwen 3.5 and its relatives.
//
//     queries, keys  [size, key heads, tokens, sequences]
//     values         [size, heads, tokens, sequences]
//     gates, betas   [1, heads, tokens, sequences]
//     states         [size, size, heads, sequences]
//
// For each token, and each row of a head's state:
//
//     row *= exp(gate);  row += key * beta * (value - row . key);  out = row . query / sqrt(size)
//
// Rows don't depend on each other, so eight at a time go through all the tokens in the L1 cache.
// Sums are in the order of ggml's own, so it makes no difference which of the two takes a graph.
#include <algorithm>
#include <cmath>

#include "deferred.h"
#include "operations.h"

namespace {

using deferred::kSize, deferred::Record;
using ggml::Tensor;

constexpr int kRows = 8, kBlock = kRows * kSize;

using Vector = RowFloats;
constexpr int kLanes = sizeof(Vector) / sizeof(float);

INLINE Floats fold_to_eight(Vector sums) {
#ifdef __AVX512F__
    return _mm512_extractf32x8_ps(sums, 0) + _mm512_extractf32x8_ps(sums, 1);
#else
    return sums;
#endif
}

// ggml keeps kSums partial sums: 64 if it was built for AVX-512, and otherwise 32.
template <int kSums>
struct Dot {
    // The dot product of `element(i)` and `other`, as eight partial sums.
    template <class Element>
    static INLINE Floats partial(Element element, const float* other) {
        constexpr int kCount = kSums / kLanes;
        Vector sums[kCount];
        UNROLL for (int i = 0; i < kCount; i++) sums[i] = Vector{};
        UNROLL for (int at = 0; at < kSize; at += kLanes) {
            Vector& sum = sums[at / kLanes % kCount];
            sum = MM(fmadd_ps)(element(at), MM(loadu_ps)(other + at), sum);
        }
        if constexpr (kCount > 4) halve<4>(sums);
        if constexpr (kCount > 2) halve<2>(sums);
        return fold_to_eight(sums[0] + sums[1]);
    }

    template <int kHalf>
    static INLINE void halve(Vector* sums) {
        UNROLL for (int i = 0; i < kHalf; i++) sums[i] += sums[i + kHalf];
    }

    // Lane r is the total of `partials[r]`.
    static INLINE Floats totals(const Floats (&partials)[kRows]) {
        Floats fours[4];
        UNROLL for (int r = 0; r < 4; r++) {
            fours[r] = _mm256_permute2f128_ps(partials[r], partials[r + 4], 0x20) +
                       _mm256_permute2f128_ps(partials[r], partials[r + 4], 0x31);
            if constexpr (kSums == 64) fours[r] = _mm256_permute_ps(fours[r], 0xD8);
        }
        return _mm256_hadd_ps(_mm256_hadd_ps(fours[0], fours[1]),
                              _mm256_hadd_ps(fours[2], fours[3]));
    }
};

// One head's part of a token. In the tensors, tokens lie so far apart that they would compete for
// the same CPU cache sets.
struct alignas(kCacheLine) Token {
    float query[kSize], values[kSize];  // the outputs replace the values
    deferred::Update update;
    float beta;
};

// Takes a block of rows through one token. `to` may be `from`.
template <int kSums>
INLINE void advance(const float* from, float* to, Token& token, int first_row) {
    deferred::Update& update = token.update;
    const Vector decay = MM(set1_ps)(update.decay);
    Floats partials[kRows];
    UNROLL for (int r = 0; r < kRows; r++) {
        const auto decayed = [&](int at) LAMBDA_INLINE {
            return MM(loadu_ps)(from + r * kSize + at) * decay;
        };
        partials[r] = Dot<kSums>::partial(decayed, update.key);
    }
    float* values = token.values + first_row;
    _mm256_storeu_ps(update.deltas + first_row,
                     (_mm256_loadu_ps(values) - Dot<kSums>::totals(partials)) * token.beta);
    UNROLL for (int r = 0; r < kRows; r++) {
        const Vector delta = MM(set1_ps)(update.deltas[first_row + r]);
        const auto updated = [&](int at) LAMBDA_INLINE {
            const Vector row =
                update.applied_to(MM(loadu_ps)(from + r * kSize + at), decay, delta, at);
            MM(storeu_ps)(to + r * kSize + at, row);
            return row;
        };
        partials[r] = Dot<kSums>::partial(updated, token.query);
    }
    _mm256_storeu_ps(values, Dot<kSums>::totals(partials) * (1 / std::sqrt(float{kSize})));
}

// A snapshot is read a pass later or never, so it bypasses the CPU's caches, and its memory isn't
// fetched.
void write_snapshot(const float* block, float* to) {
    if (reinterpret_cast<uintptr_t>(to) % sizeof(Vector)) {
        std::copy_n(block, kBlock, to);
        return;
    }
    for (int at = 0; at < kBlock; at += kLanes) MM(stream_ps)(to + at, MM(loadu_ps)(block + at));
}

void prefetch_block(const float* block) {
    for (int at = 0; at < kBlock; at += kCacheLine / sizeof(float)) prefetch(block + at);
}

const float* floats(const Tensor* tensor, int64_t head, int64_t token, int64_t sequence) {
    return reinterpret_cast<const float*>(tensor->row(head % tensor->ne[1], token, sequence));
}

class DeltaNet {
  public:
    DeltaNet(const Tensor* op, Scratch& own)
        : op_(op),
          heads_(op->src[2]->ne[1]),
          tokens_(op->src[2]->ne[2]),
          sequences_(op->src[2]->ne[3]),
          blocks_(own.take<float>(sequences_ * kBlock)),
          inputs_(own.take<Token>(sequences_ * tokens_)),
          sources_(own.take<Record>(sequences_)) {}

    template <int kSums>
    void compute_head(int64_t head, const states::Places& places) {
        const int64_t first = head * kSize * kSize, snapshots = op_->op_params[0];
        const bool defers =
            places.defers && tokens_ <= std::min<int64_t>(snapshots, deferred::kMostUpdates + 1);
        read_inputs(head);
        for (int64_t s = 0; s < sequences_; s++) sources_[s].read(places.before(s) + first);
        for (int row = 0; row < kSize; row += kRows) {
            const int64_t at = row * kSize;
            // One sequence may write where another reads, so all but the first are read beforehand.
            const bool reads_in_place = sources_[0].count == 0;
            for (int64_t s = reads_in_place; s < sequences_; s++) {
                sources_[s].replay(row, kRows, blocks_ + s * kBlock);
            }
            for (int64_t s = 0; s < sequences_; s++) {
                float* block = blocks_ + s * kBlock;
                const float* source = sources_[s].start + at;
                const float* from = s == 0 && reads_in_place ? source : block;
                prefetch_block(source + kBlock);
                for (int64_t t = 0; t < tokens_; t++) {
                    const int64_t back = tokens_ - 1 - t;
                    const bool is_kept = defers ? t == 0 : back < snapshots;
                    float* kept = is_kept ? places.after(s, back) + first + at : nullptr;
                    float* to = kept == source ? kept : block;
                    advance<kSums>(from, to, inputs_[s * tokens_ + t], row);
                    if (kept && to != kept) write_snapshot(block, kept);
                    from = to;
                }
            }
        }
        if (defers) write_records(first, places);
        write_outputs(head);
        _mm_sfence();
    }

  private:
    void read_inputs(int64_t head) {
        for (int64_t s = 0; s < sequences_; s++) {
            for (int64_t t = 0; t < tokens_; t++) {
                const auto of = [&](int source) { return floats(op_->src[source], head, t, s); };
                Token& token = inputs_[s * tokens_ + t];
                std::copy_n(of(0), kSize, token.query);
                std::copy_n(of(1), kSize, token.update.key);
                std::copy_n(of(2), kSize, token.values);
                token.update.decay = std::exp(*of(3));
                token.beta = *of(4);
            }
        }
    }

    void write_records(int64_t first, const states::Places& places) {
        for (int64_t s = 0; s < sequences_; s++) {
            Record& record = sources_[s];
            record.start = places.after(s, tokens_ - 1) + first;
            for (int64_t t = 1; t < tokens_; t++) {
                record.updates[t - 1] = inputs_[s * tokens_ + t].update;
                record.write(places.after(s, tokens_ - 1 - t) + first, t);
            }
        }
    }

    void write_outputs(int64_t head) const {
        float* outputs = reinterpret_cast<float*>(op_->data);
        for (int64_t i = 0; i < sequences_ * tokens_; i++) {
            std::copy_n(inputs_[i].values, kSize, outputs + (i * heads_ + head) * kSize);
        }
    }

    const Tensor* op_;
    int64_t heads_, tokens_, sequences_;
    float* blocks_;
    Token* inputs_;
    Record* sources_;  // each sequence's state before the pass
};

bool covers(const Tensor* op) {
    const Tensor *values = op->src[2], *gates = op->src[3];
    const auto fits = [&](const Tensor* source) {
        return source->has_float_rows() && source->ne[3] == values->ne[3];
    };
    return std::all_of(op->src, op->src + 6, fits) && !op->src[6] && gates->ne[0] == 1 &&
           values->ne[0] == kSize && op->src[1]->ne[0] == kSize;
}

size_t own_bytes(const Tensor* op) {
    Scratch own;
    DeltaNet(op, own);
    return own.size();
}

size_t work_size(const Tensor* op, int threads) {
    return threads * own_bytes(op);
}

void compute(const Tensor* op, Team& team, Planned planned) {
    Scratch own(team.work + team.index * own_bytes(op));
    DeltaNet net(op, own);
    const auto compute_head =
        ggml::call.has_avx512() ? &DeltaNet::compute_head<64> : &DeltaNet::compute_head<32>;
    team.run_tasks([&] { return op->src[2]->ne[1]; },
                   [&](int64_t head) { (net.*compute_head)(head, *planned.places); });
}

}  // namespace

const Operation kDeltaNet{covers, work_size, only_tasks, compute};
