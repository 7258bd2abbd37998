// Packing. A strip is 8 rows of a matrix, transposed in units of a few bytes, so that a vector
// load gives each row a lane of its own and no sum ever has to cross lanes:
//
//     row 0    a0 a1 a2 ...
//     row 1    b0 b1 b2 ...      ->      a0 b0 ... h0 | a1 b1 ... h1 | a2 b2 ... h2 | ...
//     row 7    h0 h1 h2 ...
//
// The unit at byte `n` of a row lands at byte `8 n` of the strip. Bytes only move, so a strip is
// exactly as large as its rows, and packing can be done in place and undone.
#pragma once

#include <cstddef>
#include <cstdint>

constexpr int kStripRows = 8;

// The strips that a loop multiplies at once, and where their outputs go in a token's row. There are
// two, or four for a lone token. They lie far apart, since a core reads several streams of memory
// faster than one.
constexpr int kStripsForMany = 2, kStripsForOne = 4;
struct Tile {
    const uint8_t* strips[kStripsForOne];
    int64_t first_rows[kStripsForOne];
};

// How a type's blocks are cut into units.
struct Layout {
    int block_size;  // weights
    int block_bytes;
    int unit;             // bytes: 2 or 4
    int scale_at = 0;     // a block's scale is a unit of its own
    int scale_bytes = 0;  // where it is shorter than the others

    constexpr size_t row_bytes(int64_t columns) const { return columns / block_size * block_bytes; }
};

// Packs `count` rows. If they are fewer than 8, the last one fills the lanes that are left.
void pack_rows(const Layout& layout, const uint8_t* first, int count, size_t row_bytes,
               uint8_t* strip);

void unpack_row(const Layout& layout, const uint8_t* strip, int lane, size_t row_bytes,
                uint8_t* row);
