#pragma once

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/mount.h>
#include <unistd.h>

#include <string>

#include "base/error.hpp"
#include "base/fd.hpp"
#include "base/text.hpp"

namespace brolga {

/// Mounts a FUSE filesystem for this user's processes, and returns the device to serve it on.
/// It has no `allow_other`, which would shut out those of them that are outside our user namespace.
inline Fd mount_fuse(const std::string& name, const std::string& target, unsigned long flags,
                     std::string_view more_options = "") {
    Fd device = open_file("/dev/fuse", O_RDWR);
    const std::string options = fmt::format("fd={},rootmode=40000,user_id={},group_id={}{}",
                                            device.get(), getuid(), getgid(), more_options);
    if (mount(name.c_str(), target.c_str(), ("fuse." + name).c_str(), flags | MS_NOSUID | MS_NODEV,
              options.c_str()) != 0) {
        throw SystemError("cannot mount on " + quote(target));
    }
    return device;
}

}  // namespace brolga
