#pragma once

#include <optional>
#include <string>
#include <vector>

#include "edf/environment.hpp"
#include "join/protocol.hpp"
#include "runtime/keeper/mounts/filesystems.hpp"

namespace brolga::runtime {

using Mounts = std::vector<edf::Mount>;

/// A mount made ready: whatever its kind, it is now a path to bind.
struct Binding {
    std::string source;
    std::string target;
    std::vector<std::string> flags;

    bool has_flag(std::string_view flag) const;
};

/// What is left of `mounts` when a later one replaces an earlier one on the same target, and those
/// that may be missing and are have been dropped. Parents come before their children.
Mounts effective_mounts(const Mounts& mounts);

/// The host's task prologs that this step will run.
std::vector<std::string> task_prologs(const join::Step& step);

/// The files that Slurm has made on the host for this step and expects its tasks to see: a batch
/// script, a broadcast program, MPI's directories. Those that `existing` shows are left out.
Mounts step_mounts(const join::Step& step, const Mounts& existing);

/// Refuses a file on one of the image's directories, and the reverse. The OCI runtime would only
/// say "Not a directory".
void check_targets(int root, const Mounts& mounts);

/// Readies one of `all`: mounts a data set or makes an empty directory, under `directory`.
Binding stage(const edf::Mount& mount, const Mounts& all, const std::string& directory,
              Filesystems& filesystems);

/// Where a path of the host is in the container, if it is mounted; and the reverse.
std::optional<std::string> path_inside(const std::string& host_path, const Mounts& mounts);
std::optional<std::string> path_on_host(const std::string& path, const Mounts& mounts);
bool is_under_mount(const std::string& path, const Mounts& mounts);

}  // namespace brolga::runtime
