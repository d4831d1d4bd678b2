#pragma once

#include <string>
#include <vector>

#include "runtime/common/mounts.hpp"
#include "runtime/keeper/mounts/filesystems.hpp"

namespace brolga::runtime {

/// A mount made ready: whatever its kind, it is now a path to bind.
struct Binding {
    std::string source;
    std::string target;
    std::vector<std::string> flags;

    bool has_flag(std::string_view flag) const;
};

/// Refuses a file on one of the image's directories, and the reverse. The OCI runtime would only
/// say "Not a directory".
void check_targets(int root, const Mounts& mounts);

/// Readies one of `all`: mounts a data set or makes an empty directory, under `directory`.
Binding stage(const edf::Mount& mount, const Mounts& all, const std::string& directory,
              Filesystems& filesystems);

}  // namespace brolga::runtime
