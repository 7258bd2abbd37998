// The operations around an encoder's products and attention that ggml computes a number at a time:
// GELU, and padding keys and values and casting them to f16.
#include "operations.h"
#include "softmax.h"

namespace {

using ggml::Tensor;

int64_t leader_floats(const Tensor* op) {
    return op->elements();
}

// Calls `visit(from, to)` for this thread's rows. `from` is null beyond the source's rows.
template <class Visit>
INLINE void each_row(const Tensor* op, const Team& team, Visit visit) {
    const Tensor* source = op->src[0];
    auto [row, end] = team.part(op->rows());
    int64_t a = row % op->ne[1], b = row / op->ne[1] % op->ne[2], c = row / op->ne[1] / op->ne[2];
    for (; row < end; row++) {
        const bool exists = a < source->ne[1] && b < source->ne[2] && c < source->ne[3];
        visit(exists ? reinterpret_cast<const float*>(source->row(a, b, c)) : nullptr,
              op->row(a, b, c));
        if (++a == op->ne[1]) a = 0, b++;
        if (b == op->ne[2]) b = 0, c++;
    }
}

bool covers_gelu(const Tensor* op) {
    return ggml::call.op_description(op) == std::string_view("GELU") && op->has_float_rows() &&
           op->src[0]->has_float_rows() && op->ne[0] % 16 == 0;
}

// The usual approximation, x / 2 * (1 + tanh(u)), which is x / (1 + e ^ -2u).
void gelu(const Tensor* op, Team& team, Planned) {
    each_row(op, team, [size = op->ne[0]](const float* from, uint8_t* to) {
        for (int64_t i = 0; i < size; i += sizeof(RowFloats) / sizeof(float)) {
            const RowFloats x = MM(loadu_ps)(from + i);
            const RowFloats power = x * (x * x * -0.07135482f - 1.59576912f);
            MM(storeu_ps)(reinterpret_cast<float*>(to) + i,
                          x / (1 + exponential(within(power, 60))));
        }
    });
}

// Only rows of zeros that are added at the end.
bool covers_padding(const Tensor* op) {
    const int32_t* sides = op->op_params;  // before and after on each axis, then whether circular
    return !(sides[0] | sides[1] | sides[2] | sides[4] | sides[6] | sides[8]) &&
           op->has_float_rows() && op->src[0]->has_float_rows();
}

void pad(const Tensor* op, Team& team, Planned) {
    each_row(op, team, [bytes = op->ne[0] * sizeof(float)](const float* from, uint8_t* to) {
        from ? std::memcpy(to, from, bytes) : std::memset(to, 0, bytes);
    });
}

bool covers_cast(const Tensor* op) {
    const Tensor* source = op->src[0];
    return !op->view_src && op->type == ggml::Type::F16 && source->has_float_rows() &&
           std::equal(op->ne, op->ne + 4, source->ne) && op->ne[0] % 8 == 0;
}

void cast(const Tensor* op, Team& team, Planned) {
    each_row(op, team, [size = op->ne[0]](const float* from, uint8_t* to) {
        for (int64_t i = 0; i < size; i += 8) {
            _mm_storeu_si128(reinterpret_cast<__m128i*>(to + 2 * i),
                             _mm256_cvtps_ph(_mm256_loadu_ps(from + i), _MM_FROUND_TO_NEAREST_INT));
        }
    });
}

}  // namespace

const Operation kGelu{covers_gelu, no_work, leader_floats, gelu};
const Operation kPadding{covers_padding, no_work, leader_floats, pad};
const Operation kCast{covers_cast, no_work, leader_floats, cast};
