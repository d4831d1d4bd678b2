#pragma once

#include <fcntl.h>
#include <sys/stat.h>

#include <string>

namespace brolga {

/// Asks the kernel alone, as a FUSE server may not be answering yet.
inline bool is_mount_point(const std::string& path) {
    struct statx status {};
    return statx(AT_FDCWD, path.c_str(), AT_STATX_DONT_SYNC, 0, &status) == 0 &&
           (status.stx_attributes & STATX_ATTR_MOUNT_ROOT) != 0;
}

}  // namespace brolga
