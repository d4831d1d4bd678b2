#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace brolga::hooks {

/// glibc's /etc/ld.so.cache.
class LoaderCache {
public:
    struct Entry {
        std::string_view name;
        std::string_view path;
        int32_t flags = 0;
        uint64_t hwcap = 0;

        /// An ordinary library for this processor.
        bool is_native() const;
    };

    /// Takes either format that has been in use since glibc 2.2. A damaged cache is empty, and
    /// damaged entries are left out.
    explicit LoaderCache(std::string bytes = {});
    LoaderCache(const LoaderCache&) = delete;
    LoaderCache& operator=(const LoaderCache&) = delete;

    const std::vector<Entry>& entries() const { return entries_; }
    /// The paths of the native libraries called `name`, the loader's choice first.
    std::vector<std::string> find(std::string_view name) const;
    /// A cache file in which each of these names has only the given path.
    std::string with(const std::map<std::string, std::string>& libraries) const;

private:
    std::string bytes_;
    /// From the header to the end; offsets in the file count from its start.
    std::string_view table_;
    std::vector<Entry> entries_;
};

/// The loader's order of names, in which runs of digits compare as numbers: <0, 0 or >0.
int compare_names(std::string_view a, std::string_view b);

}  // namespace brolga::hooks
