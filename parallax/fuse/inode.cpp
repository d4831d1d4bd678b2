#include "parallax/fuse/inode.hpp"

#include <linux/limits.h>
#include <sqfs/inode.h>
#include <sqfs/xattr.h>
#include <sys/stat.h>

#include <array>

#include "parallax/common/errors.hpp"
#include "parallax/layers/entry.hpp"

namespace brolga::parallax::fuse {

namespace {

constexpr size_t max_xattr_bytes = 4 << 20;

void read_directory(Inode& inode, bool extended) {
    const auto take = [&](const auto& stored) {
        inode.links = stored.nlink;
        inode.size = stored.size;
        inode.start = uint64_t{stored.start_block} << 16 | stored.offset;
        inode.parent_number = stored.parent_inode;
        return stored;
    };
    if (extended) {
        inode.xattr_set = take(inode.rest.next<sqfs_inode_dir_ext_t>()).xattr_idx;
    } else {
        take(inode.rest.next<sqfs_inode_dir_t>());
    }
}

void read_regular(Inode& inode, bool extended) {
    const auto take = [&](const auto& stored) {
        inode.size = stored.file_size;
        inode.start = stored.blocks_start;
        inode.fragment_offset = stored.fragment_offset;
        return stored;
    };
    if (extended) {
        const auto stored = take(inode.rest.next<sqfs_inode_file_ext_t>());
        inode.fragment = stored.fragment_idx;
        inode.links = stored.nlink;
        inode.sparse = std::min<uint64_t>(stored.sparse, inode.size);
        inode.xattr_set = stored.xattr_idx;
    } else {
        inode.fragment = take(inode.rest.next<sqfs_inode_file_t>()).fragment_index;
    }
    if (inode.size > INT64_MAX) {
        throw BadInput("one of its files has an impossible size");
    }
}

void read_special(Inode& inode, bool extended) {
    inode.links = inode.rest.next<uint32_t>();
    if (S_ISLNK(inode.mode)) {
        inode.size = inode.rest.next<uint32_t>();
        if (inode.size > max_path_length) {
            throw BadInput("one of its symbolic links is too long");
        }
        inode.target = inode.rest.text(inode.size);
    } else if (S_ISBLK(inode.mode) || S_ISCHR(inode.mode)) {
        inode.device = inode.rest.next<uint32_t>();
    }
    if (extended) {
        inode.xattr_set = inode.rest.next<uint32_t>();
    }
}

std::string read_xattr_value(Cursor& cursor) {
    const auto size = cursor.next<uint32_t>();
    if (size > XATTR_SIZE_MAX) {
        throw BadInput("one of its extended attributes is too long");
    }
    return cursor.text(size);
}

}  // namespace

mode_t file_type(uint16_t inode_type) {
    // The extended types follow the basic ones, in the same order.
    constexpr std::array<mode_t, 7> types{S_IFDIR, S_IFREG, S_IFLNK, S_IFBLK,
                                          S_IFCHR, S_IFIFO, S_IFSOCK};
    if (inode_type < SQFS_INODE_DIR || inode_type > SQFS_INODE_EXT_SOCKET) {
        throw BadInput("one of its files is of an unknown kind");
    }
    return types[(inode_type - SQFS_INODE_DIR) % types.size()];
}

Inode::Inode(const Volume& volume, uint64_t reference)
    : rest(volume, volume.super().inode_table_start, reference) {
    const auto base = rest.next<sqfs_inode_t>();
    mode = file_type(base.type) | (base.mode & ~S_IFMT);
    number = base.inode_number;
    mtime = base.mod_time;
    const bool extended = base.type >= SQFS_INODE_EXT_DIR;
    if (S_ISDIR(mode)) {
        read_directory(*this, extended);
    } else if (S_ISREG(mode)) {
        read_regular(*this, extended);
    } else {
        read_special(*this, extended);
    }
}

std::vector<std::pair<std::string, std::string>> read_xattrs(const Volume& volume,
                                                             const Inode& inode) {
    const uint64_t table = volume.super().xattr_id_table_start;
    if (inode.xattr_set == Inode::none || table == UINT64_MAX) {
        return {};
    }
    struct {
        uint64_t pairs;
        uint32_t sets;
        uint32_t unused;
    } header{};
    volume.read(table, {reinterpret_cast<char*>(&header), sizeof header});
    if (inode.xattr_set >= header.sets) {
        throw BadInput("one of its files has extended attributes that do not exist");
    }
    const auto set =
        Cursor::at_entry(volume, table + sizeof header, inode.xattr_set, sizeof(sqfs_xattr_id_t))
            .next<sqfs_xattr_id_t>();

    std::vector<std::pair<std::string, std::string>> xattrs;
    Cursor cursor(volume, header.pairs, set.xattr);
    for (size_t bytes = 0; xattrs.size() < set.count;) {
        const auto type = cursor.next<uint16_t>();
        const char* prefix =
            sqfs_get_xattr_prefix(static_cast<SQFS_XATTR_TYPE>(type & SQFS_XATTR_PREFIX_MASK & 3));
        if (prefix == nullptr || bytes > max_xattr_bytes) {
            throw BadInput("its extended attributes are not valid");
        }
        auto& [name, value] = xattrs.emplace_back();
        name = prefix + cursor.text(cursor.next<uint16_t>());
        if ((type & SQFS_XATTR_FLAG_OOL) != 0) {
            cursor.next<uint32_t>();  // the size of the reference that follows
            Cursor shared(volume, header.pairs, cursor.next<uint64_t>());
            value = read_xattr_value(shared);
        } else {
            value = read_xattr_value(cursor);
        }
        bytes += name.size() + value.size() + sizeof xattrs.back();
    }
    return xattrs;
}

}  // namespace brolga::parallax::fuse
