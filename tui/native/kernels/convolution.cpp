// The convolution over time that comes before a recurrent layer. Each channel has its history,
// which is its last three inputs, and four weights. llama.cpp's graph takes three operations:
//
//     join      history and new inputs   ->  [3 + tokens, channels, sequences]
//     keep      three of those for each snapshot  ->  the cache
//     convolve  windows of four of those  ->  [channels, tokens, sequences]
//
// ggml goes through such short rows with a call, or a chain of dependent additions, for each.
#include <algorithm>

#include "operations.h"

namespace {

using ggml::Tensor;

constexpr int kTaps = 4, kHistory = kTaps - 1;
constexpr int64_t kTaskChannels = 128;

// Calls `work(first channel, end, sequence)`.
template <class Work>
void share_channels(Team& team, int64_t channels, int64_t sequences, Work work) {
    const int64_t parts = divide_up(channels, kTaskChannels);
    team.run_tasks([&] { return parts * sequences; },
                   [&](int64_t task) {
                       const int64_t first = task / sequences * kTaskChannels;
                       work(first, std::min(first + kTaskChannels, channels), task % sequences);
                   });
}

bool covers_join(const Tensor* op) {
    const Tensor *history = op->src[0], *inputs = op->src[1];
    return op->op_params[0] == 0 && history->has_float_rows() && history->ne[0] == kHistory &&
           inputs->type == ggml::Type::F32 && op->ne[3] == 1;
}

void join(const Tensor* op, Team& team, Planned) {
    share_channels(team, op->ne[1], op->ne[2], [&](int64_t first, int64_t end, int64_t sequence) {
        const Tensor history = *op->src[0], inputs = *op->src[1], joined = *op;  // in registers
        for (int64_t c = first; c < end; c++) {
            std::memcpy(joined.row(c, sequence), history.row(c, sequence), sizeof(float[kHistory]));
        }
        for (int64_t t = 0; t < inputs.ne[0]; t++) {
            for (int64_t c = first; c < end; c++) {
                std::memcpy(joined.row(c, sequence) + (kHistory + t) * sizeof(float),
                            inputs.row(c, sequence) + t * inputs.nb[0], sizeof(float));
            }
        }
    });
}

bool covers_keep(const Tensor* op) {
    const Tensor* slots = op->src[1];
    return op->has_float_rows() && op->src[0]->has_float_rows() && op->ne[0] == kHistory &&
           slots->type == ggml::Type::I32 && slots->rows() == 1;
}

void keep(const Tensor* op, Team& team, Planned) {
    share_channels(team, op->ne[2], op->ne[3], [&](int64_t first, int64_t end, int64_t sequence) {
        const Tensor windows = *op->src[0], slots = *op->src[1], cache = *op;
        for (int64_t i = 0; i < windows.ne[1]; i++) {
            const int32_t slot = *reinterpret_cast<const int32_t*>(slots.data + i * slots.nb[0]);
            if (slot < 0 || slot >= cache.ne[1]) std::abort();  // as ggml does
            for (int64_t c = first; c < end; c++) {
                std::memcpy(cache.row(slot, c, sequence), windows.row(i, c, sequence),
                            sizeof(float[kHistory]));
            }
        }
    });
}

// Four floats from each of eight rows. Vector i has float i of every row.
INLINE void transpose(const uint8_t* first, size_t row_bytes, Floats (&columns)[kTaps]) {
    Floats rows[4];
    UNROLL for (int r = 0; r < 4; r++) {
        rows[r] = _mm256_castsi256_ps(_mm256_set_m128i(load_128(first + (r + 4) * row_bytes),
                                                       load_128(first + r * row_bytes)));
    }
    const Floats a = _mm256_unpacklo_ps(rows[0], rows[1]), b = _mm256_unpacklo_ps(rows[2], rows[3]);
    const Floats c = _mm256_unpackhi_ps(rows[0], rows[1]), d = _mm256_unpackhi_ps(rows[2], rows[3]);
    columns[0] = _mm256_shuffle_ps(a, b, 0x44);
    columns[1] = _mm256_shuffle_ps(a, b, 0xEE);
    columns[2] = _mm256_shuffle_ps(c, d, 0x44);
    columns[3] = _mm256_shuffle_ps(c, d, 0xEE);
}

bool covers_convolution(const Tensor* op) {
    return op->src[0]->has_float_rows() && op->src[1]->has_float_rows() &&
           op->src[1]->ne[0] == kTaps && op->ne[0] % 8 == 0;
}

void convolve(const Tensor* op, Team& team, Planned) {
    share_channels(team, op->ne[0], op->ne[2], [&](int64_t first, int64_t end, int64_t sequence) {
        const Tensor inputs = *op->src[0], *weights = op->src[1];
        Floats taps[kTaskChannels / 8][kTaps];
        for (int64_t c = first; c < end; c += 8) {
            transpose(weights->row(c), weights->nb[1], taps[(c - first) / 8]);
        }
        for (int64_t t = 0; t < op->ne[1]; t++) {
            float* out = reinterpret_cast<float*>(op->row(t, sequence));
            for (int64_t c = first; c < end; c += 8) {
                Floats window[kTaps], sum = {};
                transpose(inputs.row(c, sequence) + t * sizeof(float), inputs.nb[1], window);
                UNROLL for (int i = 0; i < kTaps; i++) {
                    sum = _mm256_fmadd_ps(window[i], taps[(c - first) / 8][i], sum);
                }
                _mm256_storeu_ps(out + c, sum);
            }
        }
    });
}

}  // namespace

const Operation kJoinHistory{covers_join, no_work, only_tasks, join};
const Operation kKeepHistory{covers_keep, no_work, only_tasks, keep};
const Operation kConvolution{covers_convolution, no_work, only_tasks, convolve};
