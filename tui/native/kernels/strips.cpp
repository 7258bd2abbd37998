#include "strips.h"

#include <algorithm>

#include "simd.h"
#include "six_bits.h"

namespace {

// Calls `visit(at, bytes, unit)` for each range of a row in which all units have the same size.
template <class Visit>
INLINE void stretches(const Layout& layout, size_t row_bytes, Visit visit) {
    size_t at = 0;
    if (layout.scale_bytes) {
        for (size_t scale = layout.scale_at; scale < row_bytes; scale += layout.block_bytes) {
            visit(at, scale - at, layout.unit);
            visit(scale, layout.scale_bytes, layout.scale_bytes);
            at = scale + layout.scale_bytes;
        }
    }
    visit(at, row_bytes - at, layout.unit);
}

INLINE void copy_unit(uint8_t* to, const uint8_t* from, int unit) {
    if (unit == 4) {
        std::memcpy(to, from, 4);
    } else if (unit == 2) {
        std::memcpy(to, from, 2);
    } else {
        *to = *from;
    }
}

// Transposes four vectors as 4 x 4 units of 4 bytes, separately in each 128-bit half.
INLINE void transpose_4x4(const Ints in[4], Ints out[4]) {
    const Ints low01 = _mm256_unpacklo_epi32(in[0], in[1]);
    const Ints low23 = _mm256_unpacklo_epi32(in[2], in[3]);
    const Ints high01 = _mm256_unpackhi_epi32(in[0], in[1]);
    const Ints high23 = _mm256_unpackhi_epi32(in[2], in[3]);
    out[0] = _mm256_unpacklo_epi64(low01, low23);
    out[1] = _mm256_unpackhi_epi64(low01, low23);
    out[2] = _mm256_unpacklo_epi64(high01, high23);
    out[3] = _mm256_unpackhi_epi64(high01, high23);
}

// Packs bytes `at` to `at + 16` of 8 rows, in 4-byte units. `to` is the first row's first unit.
INLINE void pack_quads(const uint8_t* const* rows, size_t at, uint8_t* to) {
    Ints in[4], out[4];
    UNROLL for (int i = 0; i < 4; i++) {
        in[i] = _mm256_set_m128i(load_128(rows[i + 4] + at), load_128(rows[i] + at));
    }
    transpose_4x4(in, out);
    UNROLL for (int i = 0; i < 4; i++) store(to + kStripRows * 4 * i, out[i]);
}

// Packs bytes `at` to `at + 32`, in 2-byte units. Interleaving pairs of rows makes 4-byte units.
INLINE void pack_pairs(const uint8_t* const* rows, size_t at, uint8_t* to) {
    Ints zipped[2][4], out[4];
    UNROLL for (int i = 0; i < 4; i++) {
        const Ints even = load(rows[2 * i] + at), odd = load(rows[2 * i + 1] + at);
        zipped[0][i] = _mm256_unpacklo_epi16(even, odd);
        zipped[1][i] = _mm256_unpackhi_epi16(even, odd);
    }
    const auto unit = [&](int i) { return reinterpret_cast<__m128i*>(to + kStripRows * 2 * i); };
    UNROLL for (int half = 0; half < 2; half++) {
        transpose_4x4(zipped[half], out);
        UNROLL for (int i = 0; i < 4; i++) {
            _mm256_storeu2_m128i(unit(8 + 4 * half + i), unit(4 * half + i), out[i]);
        }
    }
}

void regroup_strip(uint8_t* block) {
    using namespace six_bits;
    using Words = uint32_t __attribute__((vector_size(4 * kStripRows)));
    Words plain[kWords], regrouped[kWords];
    std::memcpy(plain, block, sizeof plain);
    regroup(plain, regrouped);
    const auto at = [&](int byte) { return block + kStripRows * byte; };
    std::memcpy(at(0), at(kCodeBytes + kRunScaleBytes), kStripRows * kScaleBytes);
    std::memcpy(at(kScaleBytes), at(kCodeBytes), kStripRows * kRunScaleBytes);
    std::memcpy(at(kCodesAt), regrouped, sizeof regrouped);
}

void restore_row(uint8_t* block) {
    using namespace six_bits;
    uint32_t regrouped[kWords], plain[kWords] = {};
    std::memcpy(regrouped, block + kCodesAt, kCodeBytes);
    restore(regrouped, plain);
    std::memcpy(block + kCodeBytes + kRunScaleBytes, block, kScaleBytes);
    std::memcpy(block + kCodeBytes, block + kScaleBytes, kRunScaleBytes);
    std::memcpy(block, plain, kCodeBytes);
}

}  // namespace

void pack_rows(const Layout& layout, const uint8_t* first, int count, size_t row_bytes,
               uint8_t* strip) {
    const uint8_t* rows[kStripRows];
    for (int lane = 0; lane < kStripRows; lane++) {
        rows[lane] = first + std::min(lane, count - 1) * row_bytes;
    }
    stretches(layout, row_bytes, [&](size_t at, size_t bytes, int unit) LAMBDA_INLINE {
        const size_t end = at + bytes;
        for (const size_t step = unit == 4 ? 16 : 32; unit > 1 && at + step <= end; at += step) {
            UNROLL for (int lane = 0; lane < kStripRows; lane += 8) {
                uint8_t* to = strip + kStripRows * at + lane * unit;
                unit == 4 ? pack_quads(rows + lane, at, to) : pack_pairs(rows + lane, at, to);
            }
        }
        for (; at < end; at += unit) {
            for (int lane = 0; lane < kStripRows; lane++) {
                copy_unit(strip + kStripRows * at + lane * unit, rows[lane] + at, unit);
            }
        }
    });
    for (size_t at = 0; layout.has_six_bits && at < row_bytes; at += layout.block_bytes) {
        regroup_strip(strip + kStripRows * at);
    }
}

void unpack_row(const Layout& layout, const uint8_t* strip, int lane, size_t row_bytes,
                uint8_t* row) {
    Layout packed = layout;
    if (layout.has_six_bits) packed.scale_at = 0;
    stretches(packed, row_bytes, [&](size_t at, size_t bytes, int unit) LAMBDA_INLINE {
        for (const size_t end = at + bytes; at < end; at += unit) {
            copy_unit(row + at, strip + kStripRows * at + lane * unit, unit);
        }
    });
    for (size_t at = 0; layout.has_six_bits && at < row_bytes; at += layout.block_bytes) {
        restore_row(row + at);
    }
}
