#pragma once

#include <string>
#include <vector>

#include "parallax/oci/image.hpp"

namespace brolga::parallax::fuse {

/// What to execute for the site's `runtime.squashfuse`: "brolga-fuse" is this installation's own.
std::string server_program(const std::string& configured);

/// The command that mounts `image` on `target`, with every file the caller's, and stays in the
/// foreground to serve it. A thin image is always served by brolga-fuse, and only that
/// shows the `BytecodeFile` at the path `bytecode`.
std::vector<std::string> mount_command(const std::string& configured, const Image& image,
                                       const std::string& target, const std::string& bytecode = {});

}  // namespace brolga::parallax::fuse
