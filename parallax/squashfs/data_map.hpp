#pragma once

#include <cstdint>
#include <deque>

namespace brolga::parallax {

/// Finished blocks that lie side by side in the image: all those of a file of at least one block,
/// or one fragment block, which holds smaller files. It is the unit that a rebuild copies.
struct Piece {
    uint64_t start = 0;
    uint64_t length = 0;
    /// Its part of `DataMap::blocks`.
    uint32_t first_block = 0;
    uint32_t block_count = 0;
    uint32_t checksum = 0;
};

struct DataMap {
    /// In a block's size, marks it as stored uncompressed. A size of 0 is a hole.
    static constexpr uint32_t uncompressed = 1 << 24;

    std::deque<Piece> pieces;
    std::deque<uint32_t> blocks;
    /// Where the next piece would start.
    uint64_t end = 0;
};

}  // namespace brolga::parallax
