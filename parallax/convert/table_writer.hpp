#pragma once

#include "parallax/convert/channel.hpp"
#include "parallax/convert/data_map.hpp"
#include "parallax/convert/squashfs.hpp"
#include "parallax/convert/tree.hpp"

namespace brolga::parallax {

/// Appends the tables of inodes, directories, fragments, owners and attributes to `file`, and
/// notes their places in `super`. Gives the counts of files and of their bytes.
ConvertResult write_tables(const Tree& tree, const DataMap& map, SqfsFile& file,
                           sqfs_compressor_t& compressor, sqfs_super_t& super, const Pulse& pulse);

}  // namespace brolga::parallax
