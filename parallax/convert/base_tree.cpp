#include "parallax/convert/base_tree.hpp"

#include <fcntl.h>
#include <fmt/core.h>

#include "base/text.hpp"
#include "parallax/common/errors.hpp"
#include "parallax/squashfs/compressor.hpp"

namespace brolga::parallax {

BaseTree::BaseTree(const ThinBase& base, const ConvertRequest& request, FileTree& tree)
    : catalog_(request.settings.limits) {
    try {
        read(base, request, tree);
    } catch (const BadInput& fault) {
        throw DamagedBase(fmt::format("the stored image {} is damaged: {}",
                                      quote(base.files.back().path), fault.what()),
                          "repair it with \"brolga pull --force NAME\"");
    }
}

void BaseTree::read(const ThinBase& base, const ConvertRequest& request, FileTree& tree) {
    const std::string& path = base.files.back().path;
    const Fd file = open_file(path, O_RDONLY);
    SquashfsReader reader(file.get(), quote(path), 0, lseek(file.get(), 0, SEEK_END));
    const sqfs_super_t& super = reader.super();
    if (super.block_size != request.settings.block_size ||
        super.compression_id != compressor_id(request.settings.compressor) ||
        super.inode_count > request.settings.limits.max_entries) {
        throw BadInput("its superblock is not as expected");
    }
    const uint64_t file_bits = uint64_t{base.files.size()} << file_number_shift;
    std::vector<const Entry*> by_inode(super.inode_count + 1);
    reader.walk([&](Header& header, SquashfsReader::FileContent& content, uint64_t inode) {
        if (request.cancel != nullptr && *request.cancel) {
            throw Cancelled();
        }
        if (inode >= by_inode.size()) {
            throw BadInput("it has more inodes than it says");
        }
        if (by_inode[inode] != nullptr) {
            header.kind = Kind::hard_link;
            header.link = by_inode[inode]->path();
        }
        Entry& entry = entries_.emplace_back(catalog_.make_entry(header));
        if (entry.has_data()) {
            entry.location = locate(content.placement(), file_bits, super.block_size);
        }
        tree.add(entry);
        by_inode[inode] = &entry;
    });
}

Location BaseTree::locate(const Placement& placement, uint64_t file_bits, uint32_t block_size) {
    const bool is_small = placement.size < block_size;
    // Our writer never puts the end of a large file in a fragment.
    if (placement.blocks.size() !=
        (is_small ? 0 : (placement.size + block_size - 1) / block_size)) {
        throw BadInput("one of its files has the wrong number of blocks");
    }
    const uint64_t start = is_small ? placement.fragment_start : placement.start;
    const auto number = static_cast<uint32_t>(map_.pieces.size());
    const Location location = is_small
                                  ? Location{fragments_.try_emplace(start, number).first->second,
                                             placement.fragment_offset}
                                  : Location{number};
    if (location.piece == number) {
        const auto blocks =
            is_small ? std::span(&placement.fragment_stored_size, 1) : placement.blocks;
        // The base's own bases keep their numbers.
        map_.pieces.push_back({.start = file_number(start) == 0 ? start | file_bits : start,
                               .first_block = static_cast<uint32_t>(map_.blocks.size()),
                               .block_count = static_cast<uint32_t>(blocks.size())});
        map_.blocks.insert(map_.blocks.end(), blocks.begin(), blocks.end());
    }
    return location;
}

void BaseTree::append_to(DataMap& map) {
    for (Entry& entry : entries_) {
        entry.location.piece += entry.is_stored() ? map.pieces.size() : 0;
    }
    for (const Piece& piece : map_.pieces) {
        map.pieces.emplace_back(piece).first_block += map.blocks.size();
    }
    map.blocks.insert(map.blocks.end(), map_.blocks.begin(), map_.blocks.end());
}

}  // namespace brolga::parallax
