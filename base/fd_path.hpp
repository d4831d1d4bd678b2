#pragma once

#include <fcntl.h>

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

/// The "/" of a process, which may be in another mount namespace, opened as a path.
inline Fd open_root_of(pid_t pid) {
    return open_file("/proc/" + std::to_string(pid) + "/root", O_PATH);
}

}  // namespace brolga
