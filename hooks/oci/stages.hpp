#pragma once

#include <optional>
#include <string>

#include "hooks/oci/planner.hpp"

// The hooks as Podman and the OCI runtime see them.
namespace brolga::hooks {

/// What a hook is told on its command line, which the user cannot influence.
struct HookSettings {
    std::string site_directory;
    /// Empty under plain Podman, where the hook makes a directory if it needs one.
    std::string state_directory;
};

/// What has been read for a plan, so that another plan need not read it again.
struct ReadCache {
    Catalogue catalogue;
    RootFs host{"/"};
    std::optional<ImageLibraries> image;
};

/// The precreate stage: plans, prepares the root, and gives the edited OCI configuration.
std::string precreate(const HookSettings& settings, const std::string& configuration,
                      ReadCache& cache);
/// Has the launch's `read_ahead` do that, if it is there. Throws as `precreate` does.
std::optional<std::string> precreate_ahead(const HookSettings& settings,
                                           const std::string& configuration);

/// The process id in the state that the runtime gives a hook.
int container_pid(const std::string& state);

/// The definition, for a hooks.d directory, that makes the features work under plain Podman.
std::string standard_definition(const std::string& site_directory);

}  // namespace brolga::hooks
