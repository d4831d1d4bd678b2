#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "parallax/fuse/inode.hpp"

namespace brolga::parallax::fuse {

/// A whole directory in memory, so that a search is quick whether or not the image has indexes.
class Directory {
public:
    struct Entry {
        uint64_t reference;
        uint32_t number;
        uint32_t name_start;
        uint16_t name_size;
        /// Its S_IF... bits.
        uint16_t type;
    };

    Directory(const Volume& volume, const Inode& directory);

    /// Sorted by name.
    const std::vector<Entry>& entries() const { return entries_; }
    std::string_view name(const Entry& entry) const {
        return {names_.data() + entry.name_start, entry.name_size};
    }
    /// Null if there is none.
    const Entry* find(std::string_view wanted) const;
    /// Replaces any entry of that name.
    void put(std::string_view new_name, Entry entry);

    size_t weight() const { return entries_.capacity() * sizeof(Entry) + names_.capacity(); }

private:
    std::vector<Entry> entries_;
    std::string names_;
};

}  // namespace brolga::parallax::fuse
