#pragma once

#include <string>

#include "base/fd.hpp"

namespace brolga::runtime {

/// Makes a directory or an empty file to mount on, unless there is one. Gives it, opened as a path.
Fd make_mount_point(int root, const std::string& path, bool is_directory);
/// Whether `make_mount_point` made this, or a directory above one, and nothing has changed it
/// since.
bool is_untouched_mount_point(const std::string& path);

}  // namespace brolga::runtime
