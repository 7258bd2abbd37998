// Weight packing. A strip is as many rows of a matrix as a vector has 32-bit lanes, interleaved in
// units of a few bytes. So a load puts each row in its own lane, and no horizontal sum is needed.
// With AVX2's 8 lanes:
//
//     row 0    a0 a1 a2 ...
//     row 1    b0 b1 b2 ...      ->      a0 b0 ... h0 | a1 b1 ... h1 | a2 b2 ... h2 | ...
//     row 7    h0 h1 h2 ...
//
// The unit at byte `n` of a row lands at byte `8 n` of the strip. Bits only move, so a strip is
// exactly as large as its rows, and packing can be done in place and undone.
#pragma once

#include <cstddef>
#include <cstdint>

#ifdef __AVX512F__
constexpr int kStripRows = 16;
#else
constexpr int kStripRows = 8;
#endif

// A tile is the strips that one task multiplies, and the positions of their outputs in a token's
// output row. They are far apart in memory, since a core reads several streams faster than one.
constexpr int kTileStrips = 4, kHalfTile = kTileStrips / 2;
struct Tile {
    int size;  // kHalfTile, or for a lone token kTileStrips
    const uint8_t* strips[kTileStrips];
    int64_t first_rows[kTileStrips];
};

// How a type's blocks are cut into units.
struct Layout {
    int block_size;  // weights per block
    int block_bytes;
    int unit;                   // bytes: 2 or 4
    int scale_at = 0;           // the byte offset of a scale that is shorter than `unit`
    int scale_bytes = 0;        // that scale's size, which makes it a unit of its own; 0 if none
    bool has_six_bits = false;  // whether its codes are regrouped (see six_bits.h)

    constexpr size_t row_bytes(int64_t columns) const { return columns / block_size * block_bytes; }
};

// Packs `count` rows. If they are too few, the last is repeated in the remaining lanes.
void pack_rows(const Layout& layout, const uint8_t* first, int count, size_t row_bytes,
               uint8_t* strip);

void unpack_row(const Layout& layout, const uint8_t* strip, int lane, size_t row_bytes,
                uint8_t* row);
