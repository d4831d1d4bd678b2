#pragma once

#include <map>
#include <string>

#include "runtime/common/container.hpp"

// Brolga, Podman, the hooks and the entrypoint all write to a container's layer before the user's
// first task does. Whatever is still as they left it is no change of the user's.
namespace brolga::runtime {

struct Baseline {
    /// Opens the image's bytes, even if its file has been replaced.
    std::string image_file;
    /// What `layer_states` gave for each path, such as "/etc/passwd".
    Variables states;
    /// The contents of /etc/passwd and /etc/group.
    Variables accounts;
};
BROLGA_MESSAGE(Baseline, image_file, states, accounts);

/// Each name in a directory of the layer, with a word that differs once the file has been changed.
/// For a directory, that is only its mode.
std::map<std::string, std::string> layer_states(const std::string& directory);
bool is_directory_state(const std::string& state);

/// In the keeper, once the container is ready.
void record_baseline(const Container& container, const std::string& image_file);
Baseline read_baseline(const Container& container);

}  // namespace brolga::runtime
