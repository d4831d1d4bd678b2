#include "parallax/squashfs/table_writer.hpp"

#include <sqfs/dir_writer.h>
#include <sqfs/frag_table.h>
#include <sqfs/id_table.h>
#include <sqfs/inode.h>
#include <sqfs/meta_writer.h>
#include <sqfs/xattr_writer.h>
#include <sys/stat.h>

#include <algorithm>
#include <bit>
#include <cstring>

#include "base/error.hpp"

namespace brolga::parallax {

namespace {

constexpr uint32_t none = UINT32_MAX;
/// A listing that is longer than one metadata block gets an index, so that a lookup need not
/// decompress all of it.
constexpr size_t indexed_listing_size = 8192;

bool is_left_out(const Node& node) {
    return node.entry != nullptr && node.entry->kind == Kind::device;
}

uint16_t mode_of(const Node& node) {
    if (node.children) {
        return S_IFDIR | (node.entry != nullptr ? node.entry->mode : 0755);
    }
    const Kind kind = node.entry->kind;
    return node.entry->mode | (kind == Kind::file   ? S_IFREG
                               : kind == Kind::fifo ? S_IFIFO
                                                    : S_IFLNK);
}

/// The inodes of a directory's children lie together and
/// are numbered in a row, so that listing or searching it touches few metadata blocks.
class TableWriter {
public:
    TableWriter(SqfsFile& file, sqfs_compressor_t& compressor, sqfs_super_t& super,
                const DataMap& map, const ProgressCheck& check_progress)
        : file_(file),
          compressor_(compressor),
          super_(super),
          map_(map),
          check_progress_(check_progress),
          inode_table_(own(sqfs_meta_writer_create(&file, &compressor, 0))),
          directory_table_(
              own(sqfs_meta_writer_create(&file, &compressor, SQFS_META_WRITER_KEEP_IN_MEMORY))),
          listing_(own(sqfs_dir_writer_create(directory_table_.get(), 0))),
          fragment_numbers_(map.pieces.size(), none) {}

    ConvertResult write(const FileTree& tree) {
        inodes_.resize(tree.identities());
        number(tree.root());
        count_names(tree.root());

        super_.inode_table_start = file_.size();
        const auto root = write_directory(tree.root(), super_.inode_count + 1);
        super_.root_inode_ref = write_inode(tree.root(), *root);
        file_.check(sqfs_meta_writer_flush(inode_table_.get()));
        file_.check(sqfs_meta_writer_flush(directory_table_.get()));
        super_.directory_table_start = file_.size();
        file_.check(sqfs_meta_write_write_to_file(directory_table_.get()));
        file_.check(sqfs_frag_table_write(fragments_.get(), &file_, &super_, &compressor_));
        write_owners();
        write_xattrs();
        return {.files = super_.inode_count, .content_bytes = content_bytes_};
    }

private:
    struct InodeState {
        uint64_t reference = UINT64_MAX;
        uint32_t number = 0;
        uint32_t names = 0;
    };

    void number(const Node& node) {
        InodeState& state = inodes_[node.identity];
        if (state.names++ == 0) {
            state.number = ++super_.inode_count;
        }
    }

    void count_names(const Node& directory) {
        for (const auto& [name, child] : *directory.children) {
            if (!is_left_out(child)) {
                number(child);
            }
        }
        for (const auto& [name, child] : *directory.children) {
            if (child.children) {
                count_names(child);
            }
        }
    }

    /// Writes all that is below `directory`, and gives its own inode for its parent to write.
    SqfsBuffer<sqfs_inode_generic_t> write_directory(const Node& directory, uint32_t parent) {
        std::vector<SqfsBuffer<sqfs_inode_generic_t>> subdirectories;
        for (const auto& [name, child] : *directory.children) {
            if (child.children) {
                subdirectories.push_back(
                    write_directory(child, inodes_[directory.identity].number));
            }
        }
        file_.check(sqfs_dir_writer_begin(listing_.get(), 0));
        auto next_subdirectory = subdirectories.begin();
        for (const auto& [name, child] : *directory.children) {
            if (is_left_out(child)) {
                continue;
            }
            InodeState& state = inodes_[child.identity];
            if (child.children) {
                state.reference = write_inode(child, **next_subdirectory++);
            } else if (state.reference == UINT64_MAX) {
                state.reference = write_inode(child, describe(*child.entry, state.names));
            }
            file_.check(sqfs_dir_writer_add_entry(listing_.get(), std::string(name).c_str(),
                                                  state.number, state.reference, mode_of(child)));
        }
        file_.check(sqfs_dir_writer_end(listing_.get()));

        // Naming any set of attributes is the only way to ask libsquashfs for an index.
        // (Version 1.3 also makes one by itself, from 256 entries.)
        const uint32_t xattrs = directory.entry != nullptr ? xattr_set(*directory.entry) : none;
        const bool indexed = sqfs_dir_writer_get_size(listing_.get()) > indexed_listing_size;
        SqfsBuffer<sqfs_inode_generic_t> inode(
            sqfs_dir_writer_create_inode(listing_.get(), 0, indexed ? 0 : xattrs, parent));
        if (!inode) {
            throw std::bad_alloc();
        }
        const auto links = static_cast<uint32_t>(subdirectories.size() + 2);
        if (inode->base.type == SQFS_INODE_EXT_DIR) {
            inode->data.dir_ext.xattr_idx = xattrs;
            inode->data.dir_ext.nlink = links;
        } else {
            inode->data.dir.nlink = links;
        }
        return inode;
    }

    /// Gives its reference.
    uint64_t write_inode(const Node& node, sqfs_inode_generic_t& inode) {
        inode.base.mode = mode_of(node);
        inode.base.mod_time = node.entry != nullptr ? node.entry->mtime : 0;
        inode.base.inode_number = inodes_[node.identity].number;
        if (inode.base.inode_number % 4096 == 0) {
            check_progress_();
        }
        super_.modification_time = std::max(super_.modification_time, inode.base.mod_time);
        sqfs_u64 block = 0;
        sqfs_u32 offset = 0;
        sqfs_meta_writer_get_position(inode_table_.get(), &block, &offset);
        // libsquashfs would copy a file's list of blocks to the stack, which a long one overflows.
        static_assert(std::endian::native == std::endian::little);
        const size_t list_size =
            S_ISREG(inode.base.mode) ? std::exchange(inode.payload_bytes_used, 0) : 0;
        file_.check(sqfs_meta_writer_write_inode(inode_table_.get(), &inode));
        file_.check(sqfs_meta_writer_append(inode_table_.get(), inode.extra, list_size));
        return block << 16 | offset;
    }

    /// An inode of zeros with `payload` bytes after it, valid until the next call.
    sqfs_inode_generic_t& blank_inode(SQFS_INODE_TYPE type, size_t payload) {
        scratch_.assign((sizeof(sqfs_inode_generic_t) + payload) / sizeof(uint64_t) + 1, 0);
        auto& inode = *new (scratch_.data()) sqfs_inode_generic_t{};
        inode.base.type = type;
        inode.payload_bytes_available = inode.payload_bytes_used = payload;
        return inode;
    }

    sqfs_inode_generic_t& describe(const Entry& entry, uint32_t names) {
        if (entry.kind == Kind::file) {
            return describe_file(entry, names);
        }
        if (entry.kind == Kind::fifo) {
            auto& inode = blank_inode(SQFS_INODE_FIFO, 0);
            inode.data.ipc = {names};
            return inode;
        }
        auto& inode = blank_inode(SQFS_INODE_SLINK, entry.link_size);
        inode.data.slink = {names, entry.link_size};
        std::memcpy(inode.extra, entry.link().data(), entry.link_size);
        return inode;
    }

    sqfs_inode_generic_t& describe_file(const Entry& entry, uint32_t names) {
        content_bytes_ += entry.size;
        const bool has_blocks = entry.size >= super_.block_size;
        const Piece piece = has_blocks ? map_.pieces.at(entry.location.piece) : Piece{};
        auto& inode = blank_inode(SQFS_INODE_EXT_FILE, piece.block_count * sizeof(uint32_t));
        uint64_t holes = 0;
        for (uint64_t index = 0; index < piece.block_count; ++index) {
            inode.extra[index] = map_.blocks[piece.first_block + index];
            if (inode.extra[index] == 0) {
                holes +=
                    std::min<uint64_t>(super_.block_size, entry.size - index * super_.block_size);
            }
        }
        const uint32_t fragment =
            has_blocks || entry.size == 0 ? none : fragment_number(entry.location.piece);
        const uint32_t xattrs = xattr_set(entry);
        if (names > 1 || holes > 0 || xattrs != none || std::max(piece.start, entry.size) >= none) {
            inode.data.file_ext = {piece.start,           entry.size, holes, names, fragment,
                                   entry.location.offset, xattrs};
        } else {
            inode.base.type = SQFS_INODE_FILE;
            inode.data.file = {static_cast<uint32_t>(piece.start), fragment, entry.location.offset,
                               static_cast<uint32_t>(entry.size)};
        }
        return inode;
    }

    uint32_t fragment_number(uint32_t piece_number) {
        uint32_t& fragment = fragment_numbers_.at(piece_number);
        if (fragment == none) {
            const Piece& piece = map_.pieces[piece_number];
            file_.check(sqfs_frag_table_append(fragments_.get(), piece.start,
                                               map_.blocks[piece.first_block], &fragment));
        }
        return fragment;
    }

    uint32_t xattr_set(const Entry& entry) {
        if (entry.xattrs_size == 0) {
            return none;
        }
        // libsquashfs compares each new set with every earlier one, so ask it once per set.
        const std::string_view packed(entry.text + entry.path_size, entry.xattrs_size);
        auto known = xattr_sets_.find(packed);
        if (known == xattr_sets_.end()) {
            if (xattr_sets_.size() == max_xattr_sets) {
                throw Error(
                    "the image has more distinct sets of extended attributes than the "
                    "limit of " +
                    std::to_string(max_xattr_sets));
            }
            known = xattr_sets_.emplace(packed, add_xattr_set(entry.xattrs())).first;
        }
        return known->second;
    }

    uint32_t add_xattr_set(const Xattrs& xattrs) {
        file_.check(sqfs_xattr_writer_begin(xattrs_.get(), 0));
        for (const auto& [name, value] : xattrs) {
            file_.check(
                sqfs_xattr_writer_add(xattrs_.get(), name.c_str(), value.data(), value.size()));
        }
        uint32_t set = none;
        file_.check(sqfs_xattr_writer_end(xattrs_.get(), &set));
        return set;
    }

    void write_owners() {
        const auto owners = own(sqfs_id_table_create(0));
        sqfs_u16 index = 0;
        file_.check(sqfs_id_table_id_to_index(owners.get(), 0, &index));
        file_.check(sqfs_id_table_write(owners.get(), &file_, &super_, &compressor_));
    }

    void write_xattrs() {
        // With a multiple of 512 sets, libsquashfs 1.2 and 1.3 write past an array. No file has
        // this set.
        if (!xattr_sets_.empty() && xattr_sets_.size() % 512 == 0) {
            add_xattr_set({{"user.overlay.unused", "-"}});
        }
        file_.check(sqfs_xattr_writer_flush(xattrs_.get(), &file_, &super_, &compressor_));
    }

    static constexpr size_t max_xattr_sets = 65536;

    SqfsFile& file_;
    sqfs_compressor_t& compressor_;
    sqfs_super_t& super_;
    const DataMap& map_;
    const ProgressCheck& check_progress_;
    SqfsObject<sqfs_meta_writer_t> inode_table_;
    SqfsObject<sqfs_meta_writer_t> directory_table_;
    SqfsObject<sqfs_dir_writer_t> listing_;
    SqfsObject<sqfs_frag_table_t> fragments_ = own(sqfs_frag_table_create(0));
    SqfsObject<sqfs_xattr_writer_t> xattrs_ = own(sqfs_xattr_writer_create(0));
    std::vector<uint32_t> fragment_numbers_;
    std::map<std::string_view, uint32_t> xattr_sets_;
    std::vector<InodeState> inodes_;
    std::vector<uint64_t> scratch_;
    uint64_t content_bytes_ = 0;
};

}  // namespace

ConvertResult write_tables(const FileTree& tree, const DataMap& map, SqfsFile& file,
                           sqfs_compressor_t& compressor, sqfs_super_t& super,
                           const ProgressCheck& check_progress) {
    return TableWriter(file, compressor, super, map, check_progress).write(tree);
}

}  // namespace brolga::parallax
