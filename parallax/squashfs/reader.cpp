#include "parallax/squashfs/reader.hpp"

#include <fmt/core.h>
#include <sqfs/block.h>
#include <sqfs/dir.h>
#include <sqfs/dir_reader.h>
#include <sqfs/error.h>
#include <sqfs/frag_table.h>
#include <sqfs/id_table.h>
#include <sqfs/xattr.h>
#include <sqfs/xattr_reader.h>

#include <algorithm>

#include "base/text.hpp"
#include "parallax/common/errors.hpp"
#include "parallax/squashfs/compressor.hpp"

namespace brolga::parallax {

namespace {

constexpr uint64_t max_small_file = 4 << 20;
constexpr size_t max_listed_names = 4096;

/// Nothing for a socket.
std::optional<Kind> kind_of(const sqfs_inode_generic_t& inode) {
    switch (inode.base.type) {
    case SQFS_INODE_DIR:
    case SQFS_INODE_EXT_DIR:
        return Kind::directory;
    case SQFS_INODE_FILE:
    case SQFS_INODE_EXT_FILE:
        return Kind::file;
    case SQFS_INODE_SLINK:
    case SQFS_INODE_EXT_SLINK:
        return Kind::symlink;
    case SQFS_INODE_FIFO:
    case SQFS_INODE_EXT_FIFO:
        return Kind::fifo;
    case SQFS_INODE_SOCKET:
    case SQFS_INODE_EXT_SOCKET:
        return std::nullopt;
    default:
        return Kind::device;
    }
}

/// 0 unless it is a regular file.
uint64_t size_of(const sqfs_inode_generic_t& inode) {
    sqfs_u64 size = 0;
    sqfs_inode_get_file_size(&inode, &size);
    return size;
}

}  // namespace

void SquashfsReader::FileContent::read(char* buffer, size_t size) {
    while (size > 0) {
        if (unread_.empty()) {
            next_block();
        }
        const size_t count = unread_.copy(buffer, size);
        unread_.remove_prefix(count);
        buffer += count;
        size -= count;
    }
}

bool SquashfsReader::FileContent::skip_hole(size_t size) {
    const bool is_hole = unread_.empty() && size == reader_.super_.block_size && size <= left_ &&
                         next_index_ < placement_.blocks.size() &&
                         SQFS_IS_SPARSE_BLOCK(placement_.blocks[next_index_]);
    if (is_hole) {
        ++next_index_;
        left_ -= size;
    }
    return is_hole;
}

void SquashfsReader::FileContent::next_block() {
    const size_t wanted = std::min<uint64_t>(left_, reader_.super_.block_size);
    if (next_index_ < placement_.blocks.size()) {
        const uint32_t stored_size = placement_.blocks[next_index_++];
        if (SQFS_IS_SPARSE_BLOCK(stored_size)) {
            block_.assign(wanted, '\0');
        } else {
            reader_.read_block(next_start_, stored_size, block_);
        }
        next_start_ += SQFS_ON_DISK_BLOCK_SIZE(stored_size);
        unread_ = block_;
    } else {
        unread_ = reader_.fragment(placement_.fragment_start, placement_.fragment_stored_size);
        unread_.remove_prefix(std::min<size_t>(placement_.fragment_offset, unread_.size()));
    }
    if (wanted == 0 || unread_.size() < wanted) {
        throw BadInput("one of its data blocks is too short");
    }
    unread_ = unread_.substr(0, wanted);
    left_ -= wanted;
}

SquashfsReader::SquashfsReader(int fd, const std::string& name, uint64_t start, uint64_t size)
    : file_(fd, name, start, size), super_(read_superblock(file_)) {
    decompressor_ = make_decompressor(super_);
    listings_.push_back(new_listing());
}

SqfsObject<sqfs_dir_reader_t> SquashfsReader::new_listing() {
    return own(sqfs_dir_reader_create(&super_, decompressor_.get(), &file_, 0));
}

bool SquashfsReader::is_owned_by_root() {
    const auto owners = own(sqfs_id_table_create(0));
    file_.check(sqfs_id_table_read(owners.get(), &file_, &super_, decompressor_.get()));
    sqfs_u32 id = 0;
    file_.check(sqfs_id_table_index_to_id(owners.get(), 0, &id));
    return super_.id_count == 1 && id == 0;
}

SquashfsReader::Inode SquashfsReader::current_inode(sqfs_dir_reader_t& listing) {
    sqfs_inode_generic_t* inode = nullptr;
    file_.check(sqfs_dir_reader_get_inode(&listing, &inode));
    return Inode(inode);
}

std::optional<std::string> SquashfsReader::next_name(sqfs_dir_reader_t& listing) {
    sqfs_dir_entry_t* raw = nullptr;
    if (file_.check(sqfs_dir_reader_read(&listing, &raw)) > 0) {
        return std::nullopt;
    }
    const SqfsBuffer<sqfs_dir_entry_t> entry(raw);
    std::string name(reinterpret_cast<const char*>(entry->name), entry->size + 1);
    if (name == "." || name == ".." || name.find('/') != std::string::npos) {
        throw BadInput("it holds a file named " + shown_path(name));
    }
    return name;
}

SquashfsReader::Inode SquashfsReader::find(std::string_view path) {
    sqfs_dir_reader_t& listing = *listings_.front();
    sqfs_inode_generic_t* root = nullptr;
    file_.check(sqfs_dir_reader_get_root_inode(&listing, &root));
    Inode inode(root);
    if (kind_of(*inode) != Kind::directory) {
        throw BadInput("its root is not a directory");
    }
    for (const std::string& wanted : split(path, '/')) {
        if (kind_of(*inode) != Kind::directory) {
            return nullptr;
        }
        file_.check(sqfs_dir_reader_open_dir(&listing, inode.get(), 0));
        std::optional<std::string> name = next_name(listing);
        while (name && *name < wanted) {
            name = next_name(listing);
        }
        if (name != wanted) {
            return nullptr;
        }
        inode = current_inode(listing);
    }
    return inode;
}

std::optional<std::string> SquashfsReader::read_file(std::string_view path) {
    const Inode inode = find(path);
    if (!inode || kind_of(*inode) != Kind::file) {
        return std::nullopt;
    }
    if (size_of(*inode) > max_small_file) {
        throw BadInput(
            fmt::format("its {} is larger than the limit of {} bytes", path, max_small_file));
    }
    std::string text(size_of(*inode), '\0');
    FileContent(*this, placement_of(*inode)).read(text.data(), text.size());
    return text;
}

std::vector<std::string> SquashfsReader::list(std::string_view path) {
    std::vector<std::string> names;
    const Inode inode = find(path);
    if (inode && kind_of(*inode) == Kind::directory) {
        file_.check(sqfs_dir_reader_open_dir(listings_.front().get(), inode.get(), 0));
        while (std::optional<std::string> name = next_name(*listings_.front())) {
            if (names.size() == max_listed_names) {
                throw BadInput(fmt::format("its {} has over {} files", path, max_listed_names));
            }
            names.push_back(std::move(*name));
        }
    }
    return names;
}

void SquashfsReader::walk(const Visitor& visit) {
    depth_ = 0;
    walk(*find("/"), "", visit);
}

void SquashfsReader::walk(const sqfs_inode_generic_t& inode, const std::string& path,
                          const Visitor& visit) {
    const std::optional<Kind> kind = kind_of(inode);
    if (!kind) {
        return;
    }
    Header header{.kind = *kind,
                  .path = path,
                  .size = size_of(inode),
                  .mtime = inode.base.mod_time,
                  .mode = inode.base.mode,
                  .xattrs = xattrs_of(inode)};
    if (kind == Kind::symlink) {
        header.link.assign(reinterpret_cast<const char*>(inode.extra),
                           inode.data.slink.target_size);
    }
    FileContent content(*this, placement_of(inode));
    visit(header, content, inode.base.inode_number);
    if (kind != Kind::directory) {
        return;
    }
    if (depth_ == listings_.size()) {
        listings_.push_back(new_listing());
    }
    sqfs_dir_reader_t& listing = *listings_[depth_++];
    file_.check(sqfs_dir_reader_open_dir(&listing, &inode, 0));
    while (const std::optional<std::string> name = next_name(listing)) {
        // The limit on depth also ends a directory that contains itself.
        walk(*current_inode(listing), normalise_path(path + "/" + *name), visit);
    }
    --depth_;
}

Xattrs SquashfsReader::xattrs_of(const sqfs_inode_generic_t& inode) {
    sqfs_u32 set = UINT32_MAX;
    sqfs_inode_get_xattr_index(&inode, &set);
    if (set == UINT32_MAX || super_.xattr_id_table_start == UINT64_MAX ||
        (super_.flags & SQFS_FLAG_NO_XATTRS) != 0) {
        return {};
    }
    if (!xattrs_) {
        xattrs_ = own(sqfs_xattr_reader_create(0));
        file_.check(sqfs_xattr_reader_load(xattrs_.get(), &super_, &file_, decompressor_.get()));
    }
    sqfs_xattr_id_t description{};
    file_.check(sqfs_xattr_reader_get_desc(xattrs_.get(), set, &description));
    file_.check(sqfs_xattr_reader_seek_kv(xattrs_.get(), &description));
    Xattrs xattrs;
    for (size_t size = 0; xattrs.size() < description.count;) {
        sqfs_xattr_entry_t* raw_key = nullptr;
        file_.check(sqfs_xattr_reader_read_key(xattrs_.get(), &raw_key));
        const SqfsBuffer<sqfs_xattr_entry_t> key(raw_key);
        sqfs_xattr_value_t* raw_value = nullptr;
        file_.check(sqfs_xattr_reader_read_value(xattrs_.get(), key.get(), &raw_value));
        const SqfsBuffer<sqfs_xattr_value_t> value(raw_value);
        size += key->size + value->size + sizeof(Xattrs::value_type);
        if (size > max_small_file) {
            throw BadInput(fmt::format("a file has over {} bytes of attributes", max_small_file));
        }
        xattrs.emplace_back(reinterpret_cast<const char*>(key->key),
                            std::string(reinterpret_cast<const char*>(value->value), value->size));
    }
    return xattrs;
}

void SquashfsReader::read_block(uint64_t start, uint32_t stored_size, std::string& block) {
    const size_t size = SQFS_ON_DISK_BLOCK_SIZE(stored_size);
    if (size > super_.block_size) {
        throw BadInput("one of its data blocks is too long");
    }
    std::string& raw = SQFS_IS_BLOCK_COMPRESSED(stored_size) ? compressed_ : block;
    raw.resize(size);
    if (file_number(start) == 0) {
        file_.check(file_.read_at(&file_, start, raw.data(), size));
    } else {
        (bases_ ? *bases_ : bases_.emplace(file_.open_bases(super_))).read(start, raw);
    }
    if (SQFS_IS_BLOCK_COMPRESSED(stored_size)) {
        block.resize(super_.block_size);
        block.resize(file_.check(decompressor_->do_block(
            decompressor_.get(), reinterpret_cast<const sqfs_u8*>(raw.data()), size,
            reinterpret_cast<sqfs_u8*>(block.data()), block.size())));
    }
}

Placement SquashfsReader::placement_of(const sqfs_inode_generic_t& inode) {
    if (size_of(inode) == 0) {
        return {};
    }
    Placement placement{.size = size_of(inode),
                        .blocks = {inode.extra, sqfs_inode_get_file_block_count(&inode)}};
    sqfs_inode_get_file_block_start(&inode, &placement.start);
    if (placement.blocks.size() * super_.block_size < placement.size) {
        if (!fragments_) {
            fragments_ = own(sqfs_frag_table_create(0));
            file_.check(
                sqfs_frag_table_read(fragments_.get(), &file_, &super_, decompressor_.get()));
        }
        sqfs_u32 number = 0;
        sqfs_inode_get_frag_location(&inode, &number, &placement.fragment_offset);
        sqfs_fragment_t place{};
        file_.check(sqfs_frag_table_lookup(fragments_.get(), number, &place));
        placement.fragment_start = place.start_offset;
        placement.fragment_stored_size = place.size;
    }
    return placement;
}

const std::string& SquashfsReader::fragment(uint64_t start, uint32_t stored_size) {
    if (cached_fragment_ != start) {
        cached_fragment_.reset();
        read_block(start, stored_size, fragment_);
        cached_fragment_ = start;
    }
    return fragment_;
}

}  // namespace brolga::parallax
