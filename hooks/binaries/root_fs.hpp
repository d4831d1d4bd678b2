#pragma once

#include <algorithm>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/fd.hpp"
#include "hooks/binaries/elf.hpp"
#include "hooks/binaries/loader_cache.hpp"

namespace brolga::hooks {

using Names = std::vector<std::string>;

/// A program or library in a root filesystem.
struct Binary {
    /// With every link resolved.
    std::string path;
    ElfPtr elf;
};

struct Bind {
    std::string source;
    std::string target;
    bool writable = false;
};

/// The files of the host or of an image. Paths are absolute as its own programs see them,
/// and no link leads outside. What has been looked up is remembered, as FUSE makes asking slow.
class RootFs {
public:
    explicit RootFs(const std::string& root);

    int fd() const { return root_.get(); }
    /// Where this process sees a path that has no links.
    std::string outside(const std::string& path) const { return root_path_ + path; }
    /// The path without links, or nothing if there is no such file.
    std::optional<std::string> resolve(const std::string& path);
    /// A regular file's contents.
    std::optional<std::string> read(const std::string& path) const;
    bool is_empty_file(const std::string& path) const;
    /// The names in a directory; none if it is absent.
    const std::vector<std::string>& list(const std::string& directory);
    /// What exists under a shell pattern, the highest version first.
    std::vector<std::string> glob(const std::string& pattern);
    /// Nothing unless `path` is a sound ELF file for this processor.
    std::optional<Binary> binary(const std::string& path);

    const LoaderCache& cache();
    /// Where a loader looks when its cache has no answer; those that exist, without links.
    const std::vector<std::string>& system_directories();
    /// The library that a program with no search path of its own would get.
    std::optional<Binary> system_library(const std::string& name);

private:
    std::optional<std::string> path_of(const Fd& file) const;

    Fd root_;
    std::string root_path_;
    std::map<std::string, std::optional<std::string>> resolved_;
    std::map<std::string, std::vector<std::string>> listings_;
    std::map<std::string, ElfPtr> binaries_;
    std::unique_ptr<LoaderCache> cache_;
    std::optional<std::vector<std::string>> system_directories_;
};

std::string directory_of(std::string_view path);
std::string file_name_of(std::string_view path);
bool is_pattern(std::string_view text);
bool matches(const std::string& pattern, std::string_view name);
bool matches_any(const std::vector<std::string>& patterns, std::string_view name);

template <typename List, typename Value>
bool contains(const List& list, const Value& value) {
    return std::find(list.begin(), list.end(), value) != list.end();
}

template <typename Value>
void add_once(std::vector<Value>& list, const Value& value) {
    if (!contains(list, value)) {
        list.push_back(value);
    }
}

}  // namespace brolga::hooks
