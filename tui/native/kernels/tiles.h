// Packing. A tile is 16 rows of a matrix, transposed in units of a few bytes, so that a vector
// load gives each row a lane of its own and no sum ever has to cross lanes:
//
//     row 0    a0 a1 a2 ...
//     row 1    b0 b1 b2 ...      ->      a0 b0 ... p0 | a1 b1 ... p1 | a2 b2 ... p2 | ...
//     row 15   p0 p1 p2 ...
//
// The unit at byte `n` of a row lands at byte `16 n` of the tile. Bytes only move, so a tile is
// exactly as large as its rows, and packing can be done in place and undone.
#pragma once

#include <cstddef>
#include <cstdint>

constexpr int kTileRows = 16;

// How a type's blocks are cut into units.
struct Layout {
    int block_size;   // weights
    int block_bytes;
    int unit;         // bytes: 2 or 4
    int scale_at = 0;     // a block's scale is a unit of its own
    int scale_bytes = 0;  // where it is shorter than the others

    size_t row_bytes(int64_t columns) const { return columns / block_size * block_bytes; }
};

void pack_tile(const Layout& layout, const uint8_t* const rows[kTileRows], size_t row_bytes,
               uint8_t* tile);

// The same for `count` rows that follow each other. The last one fills the lanes that are left.
void pack_rows(const Layout& layout, const uint8_t* rows, int count, size_t row_bytes,
               uint8_t* tile);

void unpack_row(const Layout& layout, const uint8_t* tile, int lane, size_t row_bytes,
                uint8_t* row);
