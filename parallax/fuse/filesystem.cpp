#include "parallax/fuse/filesystem.hpp"

#include <sys/stat.h>

#include <algorithm>
#include <cstring>

#include "parallax/common/errors.hpp"
#include "parallax/layers/entry.hpp"

namespace brolga::parallax::fuse {

namespace {

constexpr uint64_t for_good = 10ULL * 365 * 24 * 3600;
/// Ids 0 and 1 mean "no such file" and the root.
constexpr uint64_t first_node = 2;
constexpr uint32_t page_size = 4096;

template <typename Record>
Record parse(std::string_view body) {
    Record record{};
    body.copy(reinterpret_cast<char*>(&record), sizeof record);
    return record;
}

template <typename Record>
std::string_view bytes_of(const Record& record) {
    return {reinterpret_cast<const char*>(&record), sizeof record};
}

void send(const Answer& answer, std::string_view body) {
    answer(0, {&body, 1});
}

std::string_view up_to_nul(std::string_view text) {
    return text.substr(0, text.find('\0'));
}

fuse_init_out agree(const fuse_init_in& offer) {
    constexpr uint32_t wanted = FUSE_ASYNC_READ | FUSE_ASYNC_DIO | FUSE_PARALLEL_DIROPS |
                                FUSE_MAX_PAGES | FUSE_CACHE_SYMLINKS | FUSE_DO_READDIRPLUS |
                                FUSE_READDIRPLUS_AUTO;
    return {.major = FUSE_KERNEL_VERSION,
            .minor = 31,  // the newest that this server knows all of
            .max_readahead = offer.max_readahead,
            .flags = offer.flags & wanted,
            .max_background = 128,
            .congestion_threshold = 128,
            .max_write = page_size,
            .max_pages = static_cast<uint16_t>(max_read_size / sysconf(_SC_PAGESIZE))};
}

fuse_statfs_out usage(const sqfs_super_t& super) {
    return {{.blocks = (super.bytes_used + super.block_size - 1) / super.block_size,
             .files = super.inode_count,
             .bsize = super.block_size,
             .namelen = max_name_length,
             .frsize = super.block_size}};
}

}  // namespace

Filesystem::Filesystem(const Volume& volume, size_t budget, unsigned cpus,
                       AttachedBytecode bytecode)
    : volume_(volume),
      contents_(volume, budget, cpus),
      bytecode_(volume, std::move(bytecode)),
      listings_(budget) {
    // No directory entry has the bits for such a reference, but the superblock has.
    if (CachedBytecode::owns(reference_of(FUSE_ROOT_ID))) {
        throw BadInput("its root directory lies beyond its end");
    }
    listing(reference_of(FUSE_ROOT_ID));
}

uint64_t Filesystem::reference_of(uint64_t node) const {
    return node == FUSE_ROOT_ID ? volume_.super().root_inode_ref : node - first_node;
}

fuse_entry_out Filesystem::describe(uint64_t reference) const {
    const Inode inode = bytecode_.inode(reference);
    return {.nodeid = reference + first_node,
            .entry_valid = for_good,
            .attr_valid = for_good,
            .attr = {.ino = inode.number,
                     .size = inode.size,
                     .blocks = (inode.size - inode.sparse + 511) / 512,
                     .atime = inode.mtime,
                     .mtime = inode.mtime,
                     .ctime = inode.mtime,
                     .mode = inode.mode,
                     .nlink = inode.links,
                     .uid = getuid(),
                     .gid = getgid(),
                     .rdev = inode.device,
                     .blksize = page_size}};
}

std::shared_ptr<Directory> Filesystem::listing(uint64_t reference) {
    return listings_.get(reference,
                         [&] { return std::make_shared<Directory>(bytecode_.listing(reference)); });
}

fuse_entry_out Filesystem::look_up(uint64_t directory, std::string_view name) {
    const auto names = listing(directory);
    const Directory::Entry* entry = names->find(name);
    return entry != nullptr ? describe(entry->reference) : fuse_entry_out{.entry_valid = for_good};
}

std::string Filesystem::list(uint64_t directory, const fuse_read_in& request,
                             bool with_attributes) {
    constexpr uint64_t dots = 2;
    const auto names = listing(directory);
    std::string out;
    for (uint64_t index = request.offset; index < dots + names->entries().size(); ++index) {
        std::string_view name = index == 0 ? "." : "..";
        Directory::Entry entry{.type = S_IFDIR};
        if (index < dots) {
            const Inode inode = bytecode_.inode(directory);
            entry.number =
                index == 0 || inode.parent_number == 0 ? inode.number : inode.parent_number;
        } else {
            entry = names->entries()[index - dots];
            name = names->name(entry);
        }
        // A fuse_dirent, without the array at its end.
        const struct {
            uint64_t number, next;
            uint32_t name_size, type;
        } record{entry.number, index + 1, static_cast<uint32_t>(name.size()), entry.type / 010000U};
        const size_t end = out.size() + (with_attributes ? sizeof(fuse_entry_out) : 0) +
                           FUSE_DIRENT_ALIGN(sizeof record + name.size());
        if (end > request.size) {
            break;
        }
        if (with_attributes) {
            fuse_entry_out attributes{};
            try {
                attributes = index < dots ? attributes : describe(entry.reference);
            } catch (const BadInput&) {
                // The other names are still of use, and a lookup of this one will report it.
            }
            out += bytes_of(attributes);
        }
        out.append(bytes_of(record)).append(name).resize(end);
    }
    return out;
}

// With no name, the list of names. A size of 0 asks how long the answer is.
void Filesystem::send_xattr(uint64_t reference, std::string_view name, size_t size,
                            const Answer& answer) {
    std::string result;
    bool found = name.empty();
    for (const auto& [key, value] : read_xattrs(volume_, bytecode_.inode(reference))) {
        if (name.empty()) {
            result += key + '\0';
        } else if (key == name) {
            result = value;
            found = true;
        }
    }
    if (!found) {
        answer(ENODATA, {});
    } else if (size == 0) {
        send(answer, bytes_of(fuse_getxattr_out{.size = static_cast<uint32_t>(result.size())}));
    } else if (result.size() > size) {
        answer(ERANGE, {});
    } else {
        send(answer, result);
    }
}

void Filesystem::handle(const fuse_in_header& header, std::string_view body, std::span<char> room,
                        const Answer& answer) {
    const uint64_t inode = reference_of(header.nodeid);
    switch (header.opcode) {
    case FUSE_READ: {
        const auto request = parse<fuse_read_in>(body);
        if (CachedBytecode::owns(inode)) {
            return send(answer, bytecode_.read(inode, request.offset, request.size));
        }
        Contents::Reading reading = contents_.read(
            inode, request.offset, room.first(std::min<size_t>(request.size, room.size())));
        answer(0, reading.parts);
        return contents_.read_ahead(std::move(reading));
    }
    case FUSE_LOOKUP:
        return send(answer, bytes_of(look_up(inode, up_to_nul(body))));
    case FUSE_GETATTR:
        return send(answer,
                    bytes_of(fuse_attr_out{.attr_valid = for_good, .attr = describe(inode).attr}));
    case FUSE_READLINK:
        return send(answer, Inode(volume_, inode).target);
    case FUSE_READDIR:
    case FUSE_READDIRPLUS:
        return send(answer,
                    list(inode, parse<fuse_read_in>(body), header.opcode == FUSE_READDIRPLUS));
    case FUSE_GETXATTR:
        if (volume_.super().xattr_id_table_start == UINT64_MAX) {
            return answer(ENOSYS, {});
        }
        return send_xattr(inode, up_to_nul(body.substr(sizeof(fuse_getxattr_in))),
                          parse<fuse_getxattr_in>(body).size, answer);
    case FUSE_LISTXATTR:
        return send_xattr(inode, "", parse<fuse_getxattr_in>(body).size, answer);
    case FUSE_STATFS:
        return send(answer, bytes_of(usage(volume_.super())));
    case FUSE_INIT:
        return send(answer, bytes_of(agree(parse<fuse_init_in>(body))));
    case FUSE_IOCTL:
        // The overlay asks for a file's flags before copying it up, and accepts only this refusal.
        return answer(ENOTTY, {});
    case FUSE_FORGET:
    case FUSE_BATCH_FORGET:
    case FUSE_INTERRUPT:
        return;
    default:
        // The kernel does not ask again, and from then on opens and closes files by itself.
        return answer(ENOSYS, {});
    }
}

}  // namespace brolga::parallax::fuse
