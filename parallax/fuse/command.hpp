#pragma once

#include <string>
#include <vector>

#include "parallax/oci/image.hpp"

namespace brolga::parallax::fuse {

/// What to execute for the site's `runtime.squashfuse`: "brolga-fuse" is this installation's own.
std::string server_program(const std::string& configured);

/// Whether `command` starts brolga-fuse, and so can take an `Assignment`.
bool is_own_server(const std::vector<std::string>& command);

/// The command that mounts `image` on `target`, with every file the caller's, and stays in the
/// foreground to serve it. A thin image is always served by brolga-fuse.
std::vector<std::string> mount_command(const std::string& configured, const Image& image,
                                       const std::string& target);

}  // namespace brolga::parallax::fuse
