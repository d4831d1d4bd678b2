#pragma once

#include <string>
#include <vector>

namespace brolga::runtime {

/// Mounts a /dev on `path` that has the host's devices, but in which hooks and CDI can make files
/// and change modes, as they can under plain Podman. They can also do so in the directories that
/// lead to `changed`, which are paths in /dev.
void make_device_directory(const std::string& path, const std::vector<std::string>& changed);

}  // namespace brolga::runtime
