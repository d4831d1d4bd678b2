#pragma once

#include <map>
#include <string>
#include <vector>

#include "base/variables.hpp"
#include "hooks/actions/gpu_modules.hpp"
#include "hooks/injection/registration.hpp"

// What the runtime needs from the hooks to start a container.
namespace brolga::hooks {

struct PlannedContainer {
    /// The site's configuration directory.
    std::string site_directory;
    /// A private directory that lasts as long as the container.
    std::string state_directory;
    /// The image's root, mounted and writable.
    std::string root;
    std::map<std::string, std::string> annotations;
    std::vector<std::string> devices;
    /// The container's variables, and the names among them that the EDF set or unset.
    Variables variables;
    std::vector<std::string> user_variables;
    /// The site's own OCI hook definitions, which may answer to annotations that no feature has.
    std::vector<std::string> site_hooks_directories;
    /// Whether features may come through CDI; not once Podman has refused their file.
    bool use_cdi = true;
};

/// What to add to Podman's command line.
struct PodmanSetup {
    /// Holds the OCI hook definitions for this launch; empty if no feature is on.
    std::string hooks_directory;
    /// The names of those that are.
    std::vector<std::string> features;
    /// The launch's device nodes and CDI names, and those through which its features come.
    std::vector<std::string> devices;
    /// Hooks write "warning:", "error:" and "hint:" lines here, as Podman drops their stderr.
    std::string log_file;
};

/// Whether the image has a library with one of these stems, such as "libpmix".
bool image_has_library(const PlannedContainer& planned, const std::vector<std::string>& stems);

/// Works out which features are on. Throws if one that was asked for is unknown to this node.
PodmanSetup set_up_hooks(const PlannedContainer& planned);

/// For a process of its own, while Podman starts: reads what the hook would read, and then waits to
/// do the hook's work with that at hand. Without it, the hook does the same by itself.
void read_ahead(const PlannedContainer& planned) noexcept;

/// For a later step in a running container. `added` is what the hooks set for the first step; the
/// variables among them that describe a step are replaced by this one's. Throws if the step has
/// GPUs that it could not use there.
void renew_step_variables(const PlannedContainer& planned, Variables& added);

}  // namespace brolga::hooks
