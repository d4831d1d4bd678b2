#pragma once

#include <string>
#include <vector>

// The site's OCI hooks and CDI devices, which expect what plain rootless Podman gives them.
namespace brolga::runtime {

struct ForeignHooks {
    /// Some may change the container's root or its /dev before it starts.
    bool change_container = false;
    /// Some run after it stops, so Podman must be let to finish.
    bool poststop = false;
    /// The devices and mounts that CDI puts in /dev.
    std::vector<std::string> device_paths;
};

ForeignHooks survey_hooks(const std::vector<std::string>& hooks_directories,
                          const std::vector<std::string>& devices);

/// Podman discards what a precreate hook says as it fails. This overrides each such definition with
/// one in `directory`, which has `guest` run the hook with its stderr in `log`. False if there is
/// none.
bool log_precreate_hooks(const std::vector<std::string>& hooks_directories,
                         const std::string& directory, const std::string& guest,
                         const std::string& log);

}  // namespace brolga::runtime
