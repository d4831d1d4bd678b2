#pragma once

#include <map>
#include <string>
#include <vector>

#include "base/process.hpp"
#include "edf/environment.hpp"
#include "edf/site.hpp"
#include "runtime/account.hpp"
#include "runtime/bindings.hpp"

namespace brolga::runtime {

/// One `podman run`.
struct PodmanRun {
    /// The private directory, which gets all of Podman's state.
    std::string directory;
    std::string root;
    Account account;
    bool remap_root = false;
    bool writable = true;
    /// The container writes to Podman's own output, so all of it is there when the anchor reports.
    /// Otherwise conmon relays it, a moment later.
    bool direct_output = false;
    std::vector<Binding> bindings;
    std::vector<std::string> devices;
    std::map<std::string, std::string> annotations;
    std::vector<std::string> hooks_directories;
    Variables variables;
    std::string working_directory;
    std::vector<std::string> command;
};

/// Whether Podman can pass a variable on unchanged. Tasks get the others all the same.
bool podman_can_carry(const std::string& name, const std::string& value);

/// Writes Podman's configuration into the private directory, and gives the command to run there.
/// Podman loads and sets itself up, but looks at the root only once its input has ended.
Command podman_command(const PodmanRun& run, const edf::Site& site);

/// Throws a clear error if Podman's output says that it does not know some CDI devices.
void refuse_unknown_cdi_devices(const std::string& output, const edf::Environment& environment);

/// Whether some hook runs after a container stops, so that Podman must be let to finish.
bool has_poststop_hooks(const std::vector<std::string>& hooks_directories);

}  // namespace brolga::runtime
