#pragma once

#include <string>

#include "parallax/layers/file_tree.hpp"
#include "parallax/squashfs/convert_result.hpp"
#include "parallax/squashfs/data_writer.hpp"
#include "parallax/squashfs/library.hpp"

namespace brolga::parallax {

/// One SquashFS file: room for the superblock, then the data, then everything that describes it.
class ImageWriter {
public:
    /// Refuses settings that cannot be used.
    ImageWriter(int fd, const ConvertSettings& settings, ProgressCheck check_progress);

    /// For a `DataWriter`, or for copied pieces, to append to.
    DataMap& map() { return map_; }

    /// Writes the tables and the superblock, once every file of `tree` has its data in `map`.
    /// Leaves out device nodes, which an unprivileged mount could not open. With `bases`, the file
    /// is a thin one.
    ConvertResult finish(const FileTree& tree, const std::vector<BaseLink>& bases = {});

private:
    int fd_;
    ProgressCheck check_progress_;
    SqfsFile file_;
    SqfsObject<sqfs_compressor_t> compressor_;
    sqfs_super_t super_{};
    DataMap map_;
};

/// The entry for `embedded_config_path`, with its data written.
Entry store_config(const std::string& json, Catalog& catalog, DataWriter& writer);

}  // namespace brolga::parallax
