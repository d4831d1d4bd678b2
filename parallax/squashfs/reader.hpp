#pragma once

#include <sqfs/inode.h>

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "parallax/layers/entry.hpp"
#include "parallax/squashfs/library.hpp"

namespace brolga::parallax {

/// Where a regular file's data lies.
struct Placement {
    uint64_t size = 0;
    /// Its blocks lie side by side from `start`, with these stored sizes.
    uint64_t start = 0;
    std::span<const uint32_t> blocks;
    /// The shared block with whatever they leave over.
    uint64_t fragment_start = 0;
    uint32_t fragment_stored_size = 0;
    uint32_t fragment_offset = 0;
};

/// Reads a SquashFS 4 image without mounting it. Faults are `BadInput`. Paths are looked up
/// literally: no link is followed.
class SquashfsReader {
public:
    // libsquashfs's own data reader searches the list of blocks from its start on every call.
    class FileContent final : public Content {
    public:
        FileContent(SquashfsReader& reader, const Placement& placement)
            : reader_(reader),
              placement_(placement),
              left_(placement.size),
              next_start_(placement.start) {}

        const Placement& placement() const { return placement_; }
        void read(char* buffer, size_t size) override;
        bool skip_hole(size_t size) override;

    private:
        void next_block();

        SquashfsReader& reader_;
        const Placement placement_;
        uint64_t left_;
        uint64_t next_start_;
        size_t next_index_ = 0;
        std::string block_;
        std::string_view unread_;
    };

    /// Gets each file once for each of its names, with a number that those names share.
    using Visitor = std::function<void(Header& header, FileContent& content, uint64_t inode)>;

    /// The image is the `size` bytes of `fd` from `start`; `name` is what an error calls the file.
    SquashfsReader(int fd, const std::string& name, uint64_t start, uint64_t size);
    SquashfsReader(const SquashfsReader&) = delete;
    SquashfsReader& operator=(const SquashfsReader&) = delete;

    const sqfs_super_t& super() const { return super_; }
    bool is_owned_by_root();
    /// Nothing unless `path` is a regular file. Refuses one of over 4 MiB.
    std::optional<std::string> read_file(std::string_view path);
    /// Sorted; empty unless `path` is a directory.
    std::vector<std::string> list(std::string_view path);
    /// Visits everything but sockets, each directory before its contents.
    void walk(const Visitor& visit);

private:
    using Inode = SqfsBuffer<sqfs_inode_generic_t>;

    Inode find(std::string_view path);
    Inode current_inode(sqfs_dir_reader_t& listing);
    std::optional<std::string> next_name(sqfs_dir_reader_t& listing);
    SqfsObject<sqfs_dir_reader_t> new_listing();
    void walk(const sqfs_inode_generic_t& inode, const std::string& path, const Visitor& visit);
    Xattrs xattrs_of(const sqfs_inode_generic_t& inode);
    void read_block(uint64_t start, uint32_t stored_size, std::string& block);
    Placement placement_of(const sqfs_inode_generic_t& inode);
    const std::string& fragment(uint64_t start, uint32_t stored_size);

    SqfsFile file_;
    sqfs_super_t super_{};
    SqfsObject<sqfs_compressor_t> decompressor_;
    /// One for each level of the walk.
    std::vector<SqfsObject<sqfs_dir_reader_t>> listings_;
    size_t depth_ = 0;
    SqfsObject<sqfs_frag_table_t> fragments_;
    SqfsObject<sqfs_xattr_reader_t> xattrs_;
    /// Opened on first use, as a thin file's own data must be readable without them.
    std::optional<BaseFiles> bases_;
    std::optional<uint64_t> cached_fragment_;
    std::string fragment_;
    std::string compressed_;
};

}  // namespace brolga::parallax
