#pragma once

#include <filesystem>
#include <string>

#include "base/fd.hpp"

namespace brolga {

/// A path that opens this very file, whatever has happened to its name.
inline std::string path_of(const Fd& file) {
    return "/proc/self/fd/" + std::to_string(file.get());
}

/// The file's present name, with no links in it.
inline std::filesystem::path name_of(const Fd& file) {
    return std::filesystem::read_symlink(path_of(file));
}

}  // namespace brolga
