#pragma once

#include "parallax/common/channel.hpp"
#include "parallax/layers/file_tree.hpp"
#include "parallax/squashfs/convert_result.hpp"
#include "parallax/squashfs/data_map.hpp"
#include "parallax/squashfs/library.hpp"

namespace brolga::parallax {

/// Appends the tables of inodes, directories, fragments, owners and attributes to `file`, and
/// notes their places in `super`. Gives the counts of files and of their bytes.
ConvertResult write_tables(const FileTree& tree, const DataMap& map, SqfsFile& file,
                           sqfs_compressor_t& compressor, sqfs_super_t& super,
                           const ProgressCheck& check_progress);

}  // namespace brolga::parallax
