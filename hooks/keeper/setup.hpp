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
    /// The user's home directory on the host, which the container's HOME need not be.
    std::string host_home;
    /// The site's own OCI hook definitions, which may answer to annotations that no feature has.
    std::vector<std::string> site_hooks_directories;
    /// Whether features may come through CDI; not once Podman has refused their file.
    bool use_cdi = true;
};

/// The features' variables that differ by step or task, such as RANK. They do not go through
/// Podman, whose container outlives a step and serves all of its tasks.
struct StepDefaults {
    bool for_pytorch = false;
    std::vector<std::string> user_variables;

    /// To a task's variables, from Slurm's among them. It replaces none.
    void add_to(Variables& variables) const;
};

/// What to add to Podman's command line.
struct PodmanSetup {
    /// Holds the OCI hook definitions for this launch; empty if no feature is on.
    std::string hooks_directory;
    /// The names of those that are.
    std::vector<std::string> features;
    /// The launch's device nodes and CDI names, and those through which its features come.
    std::vector<std::string> devices;
    /// For the first step.
    StepDefaults step_defaults;
};

/// Whether the image has a library with one of these stems, such as "libpmix".
bool image_has_library(const PlannedContainer& planned, const std::vector<std::string>& stems);

/// Works out which features are on. Throws if one that was asked for is unknown to this node.
PodmanSetup set_up_hooks(const PlannedContainer& planned);

/// For a process of its own, while Podman starts: reads what the hook would read, and then waits to
/// do the hook's work with that at hand. Without it, the hook does the same by itself.
void read_ahead(const PlannedContainer& planned) noexcept;

/// For a later step in a running container, to whose variables the hooks have `added` these. Throws
/// if the step has GPUs that it could not use there.
StepDefaults admit_later_step(const PlannedContainer& planned, const Variables& added);

}  // namespace brolga::hooks
