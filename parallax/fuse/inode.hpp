#pragma once

#include <sys/types.h>

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "parallax/fuse/volume.hpp"

namespace brolga::parallax::fuse {

/// A file of any kind. Owners are left out: every file is shown as the mounting user's.
struct Inode {
    static constexpr uint32_t none = UINT32_MAX;

    Inode(const Volume& volume, uint64_t reference);
    /// A blank one, for a file that the image does not hold.
    explicit Inode(const Volume& volume) : rest(volume, 0, 0) {}

    mode_t mode = 0;
    uint32_t number = 0;
    uint32_t links = 1;
    uint32_t mtime = 0;
    /// Of a file, a link's target, or a directory's listing plus 3.
    uint64_t size = 0;
    /// How much of a file is holes.
    uint64_t sparse = 0;
    /// A file's first block, or a directory's reference into the table of listings.
    uint64_t start = 0;
    /// The shared block that holds a file's tail, and where.
    uint32_t fragment = none;
    uint32_t fragment_offset = 0;
    uint32_t parent_number = 0;
    uint32_t device = 0;
    uint32_t xattr_set = none;
    /// A link's target.
    std::string target;
    /// At the sizes of a file's blocks.
    Cursor rest;
};

/// The S_IF... bits for a type of inode, which directory entries repeat.
mode_t file_type(uint16_t inode_type);

/// Names and values.
std::vector<std::pair<std::string, std::string>> read_xattrs(const Volume& volume,
                                                             const Inode& inode);

}  // namespace brolga::parallax::fuse
