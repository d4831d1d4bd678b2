#pragma once

#include <atomic>
#include <memory>
#include <string_view>
#include <vector>

#include "parallax/fuse/inode.hpp"

namespace brolga::parallax::fuse {

/// The data of regular files.
///
/// What the kernel has been given is in its page cache, so a decompressed block is kept only until
/// all of it has been asked for. The rest of a block is never pushed into that cache: a thread that
/// does so can wait, unkillably, for a page that another request has locked, and a server that is
/// killed at that moment would never end.
class Contents {
    struct Block;
    struct File;

public:
    /// The result of a read, and what to do after it.
    struct Reading {
        /// The data, in order.
        std::vector<std::string_view> parts;

    private:
        friend class Contents;
        std::vector<std::shared_ptr<Block>> blocks_;
        std::shared_ptr<File> file_;
        /// The blocks that are likely to be wanted next.
        size_t ahead_ = 0;
        size_t ahead_end_ = 0;
    };

    /// `budget` bounds the decompressed blocks that wait to be asked for, in bytes.
    Contents(const Volume& volume, size_t budget, unsigned cpus);

    /// Up to `room.size()` bytes from `offset`. The parts may lie in `room`.
    Reading read(uint64_t inode, uint64_t offset, std::span<char> room);
    /// Decompresses the blocks that follow a sequential read. Unprivileged mounts cannot make the
    /// kernel itself look more than 128 KiB ahead.
    void read_ahead(Reading reading) noexcept;

private:
    std::shared_ptr<Block> block(uint64_t start, uint32_t stored_size);
    std::string_view part_of_block(uint64_t start, uint32_t stored_size, size_t offset,
                                   std::span<char> room, Reading& reading);
    void fetch(File& file, size_t first, size_t last) const;
    void plan_ahead(Reading& reading, uint64_t offset, uint64_t end) const;

    const Volume& volume_;
    const size_t block_size_;
    const size_t max_blocks_ahead_;
    Cache<File> files_{16 << 20};
    Cache<Block> blocks_;
    /// How many more threads may read ahead now.
    std::atomic<int> spare_cpus_;
};

}  // namespace brolga::parallax::fuse
