#pragma once

#include <string>

#include "base/fd.hpp"

namespace brolga::mounter {

/// A read-only block device. The kernel frees it once it is neither open nor mounted.
struct LoopDevice {
    std::string path;
    Fd fd;
};

/// The device for an image file. All of a node's jobs get the same one, and so one page cache.
LoopDevice loop_device_for(int file, const std::string& file_name);

}  // namespace brolga::mounter
