#pragma once

#include <string>
#include <vector>

// The site's OCI hooks and CDI devices, which expect what plain rootless Podman gives them.
namespace brolga::runtime {

struct ForeignHooks {
    /// Some may change the container's root or its /dev before it starts.
    bool change_container = false;
    /// Some run after it has started or stopped, so Podman must be let to finish.
    bool poststop = false;
    /// The devices and mounts that CDI puts in /dev.
    std::vector<std::string> device_paths;
};

ForeignHooks survey_hooks(const std::vector<std::string>& hooks_directories,
                          const std::vector<std::string>& devices);

/// Where Brolga's definitions of hooks go, and the copy of the guest that they run.
struct OwnHooks {
    std::string directory;
    std::string guest;
};

/// Podman discards what a precreate hook says as it fails. This overrides each such definition with
/// one that runs the hook with its stderr in `log`.
void log_precreate_hooks(const std::vector<std::string>& hooks_directories, const OwnHooks& own,
                         const std::string& log);

/// Adds a hook that makes `root` read-only once the others have written to it. With Podman's
/// --read-only, crun would do that before them.
void make_read_only_after_hooks(const OwnHooks& own, const std::string& root);

}  // namespace brolga::runtime
