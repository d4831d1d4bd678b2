#include "parallax/fuse/directory.hpp"

#include <fmt/core.h>
#include <sqfs/dir.h>
#include <sys/stat.h>

#include <algorithm>

#include "parallax/common/errors.hpp"
#include "parallax/layers/entry.hpp"

namespace brolga::parallax::fuse {

namespace {

/// Room for some ten million names.
constexpr uint64_t max_listing_size = 256 << 20;
/// A directory's size counts this much for "." and "..", which are not stored.
constexpr uint64_t dots_size = 3;

/// What precedes each name.
struct StoredEntry {
    uint16_t inode_offset;
    int16_t number_difference;
    uint16_t type;
    uint16_t name_size_less_one;
};

}  // namespace

Directory::Directory(const Volume& volume, const Inode& directory) {
    if (!S_ISDIR(directory.mode)) {
        throw BadInput("one of its directories is a file");
    }
    if (directory.size > max_listing_size) {
        throw BadInput(fmt::format("the names in one of its directories exceed the limit of {} MiB",
                                   max_listing_size >> 20));
    }
    Cursor cursor(volume, volume.super().directory_table_start, directory.start);
    for (uint64_t done = dots_size; done < directory.size;) {
        const auto run = cursor.next<sqfs_dir_header_t>();
        done += sizeof run;
        for (uint64_t index = 0; index <= run.count; ++index) {
            const auto stored = cursor.next<StoredEntry>();
            const size_t size = stored.name_size_less_one + 1;
            done += sizeof stored + size;
            if (done > directory.size || size > max_name_length + 1) {
                throw BadInput("one of its directories is not valid");
            }
            const Entry& entry = entries_.emplace_back(
                Entry{.reference = uint64_t{run.start_block} << 16 | stored.inode_offset,
                      .number = run.inode_number + stored.number_difference,
                      .name_start = static_cast<uint32_t>(names_.size()),
                      .name_size = static_cast<uint16_t>(size),
                      .type = static_cast<uint16_t>(file_type(stored.type))});
            names_.resize(names_.size() + size);
            cursor.read(std::span(names_).last(size));
            const std::string_view text = name(entry);
            if (text == "." || text == ".." || text.find('/') != std::string_view::npos ||
                text.find('\0') != std::string_view::npos) {
                throw BadInput("it holds a file with an impossible name");
            }
        }
    }
    const auto by_name = [&](const Entry& one, const Entry& other) {
        return name(one) < name(other);
    };
    if (!std::is_sorted(entries_.begin(), entries_.end(), by_name)) {
        std::sort(entries_.begin(), entries_.end(), by_name);
    }
}

const Directory::Entry* Directory::find(std::string_view wanted) const {
    const auto found = std::partition_point(entries_.begin(), entries_.end(),
                                            [&](const Entry& each) { return name(each) < wanted; });
    return found != entries_.end() && name(*found) == wanted ? &*found : nullptr;
}

void Directory::put(std::string_view new_name, Entry entry) {
    entry.name_start = names_.size();
    entry.name_size = new_name.size();
    names_ += new_name;
    const auto place = std::partition_point(
        entries_.begin(), entries_.end(), [&](const Entry& each) { return name(each) < new_name; });
    if (place != entries_.end() && name(*place) == new_name) {
        *place = entry;
    } else {
        entries_.insert(place, entry);
    }
}

}  // namespace brolga::parallax::fuse
