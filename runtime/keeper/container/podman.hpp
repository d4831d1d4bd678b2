#pragma once

#include <map>
#include <string>
#include <vector>

#include "base/process.hpp"
#include "edf/environment.hpp"
#include "edf/site.hpp"
#include "runtime/common/account.hpp"
#include "runtime/keeper/mounts/binding.hpp"

namespace brolga::runtime {

/// One `podman run`.
struct PodmanRun {
    /// The private directory, which gets all of Podman's state.
    std::string directory;
    std::string root;
    Account account;
    bool remap_root = false;
    bool writable = true;
    /// The CLONE_NEW* flags of the namespaces that are not to be the host's.
    int unshared = 0;
    bool hook_makes_read_only = false;
    /// The container writes to Podman's own output, so all of it is there when the anchor reports.
    /// Otherwise conmon relays it, a moment later.
    bool direct_output = false;
    std::vector<Binding> bindings;
    /// What is mounted on /dev.
    std::string device_directory = "/dev";
    std::vector<std::string> devices;
    std::map<std::string, std::string> annotations;
    std::vector<std::string> hooks_directories;
    /// The file that gets what hooks other than ours print.
    std::string hook_output;
    Variables variables;
    std::string working_directory;
    std::vector<std::string> command;
};

/// Whether Podman can pass a variable on unchanged. Tasks get the others all the same.
bool podman_can_carry(const std::string& name, const std::string& value);

/// Writes Podman's configuration into the private directory, and gives the command to run there.
/// Podman loads and sets itself up, but looks at the root only once its input has ended.
Command podman_command(const PodmanRun& run, const edf::Site& site);

/// Removes what a Podman that was killed while it waited may have half written.
void forget_podman_state(const PodmanRun& run);

/// The CDI devices that Podman's output says it does not know. Podman 4 lists the known ones too.
std::vector<std::string> unknown_cdi_devices(const std::string& output);
/// Throws a clear error if there are any.
void refuse_unknown_cdi_devices(const std::string& output, const edf::Environment& environment);

}  // namespace brolga::runtime
