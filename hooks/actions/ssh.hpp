#pragma once

#include <string>
#include <vector>

#include "hooks/injection/edits.hpp"

// SSH into a container: the host's Dropbear, run inside it with the host's loader and libraries,
// so that the image needs nothing but a shell.
namespace brolga::hooks {

struct SshServer {
    std::vector<Bind> mounts;
    /// For `start_ssh`.
    Names arguments;
};

/// Before the container exists: checks the options, and puts the keys in its root.
SshServer prepare_ssh(const Feature& feature, const ContainerConfig& container,
                      ImageLibraries& image);

/// Once it has a process: opens the port, and leaves behind a listener that ends with that process.
/// Gives a line that tells the user how to connect.
std::string start_ssh(int container_pid, const Names& arguments);

}  // namespace brolga::hooks
