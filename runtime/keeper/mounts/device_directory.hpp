#pragma once

#include <string>
#include <vector>

#include "runtime/keeper/mounts/binding.hpp"

namespace brolga::runtime {

/// Makes the directory `path` for a /dev that has the user's devices, but in which hooks and CDI
/// can make files and change modes, as they can under plain Podman. They can also do so in the
/// directories that lead to `changed`, which are paths in /dev.
///
/// Gives what must be mounted in it. That is left to the runtime, as crun 1.8 would not carry our
/// own mounts along.
std::vector<Binding> make_device_directory(const std::string& path,
                                           const std::vector<std::string>& changed);

}  // namespace brolga::runtime
