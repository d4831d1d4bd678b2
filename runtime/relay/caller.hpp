#pragma once

#include <optional>
#include <string>

#include "base/variables.hpp"
#include "runtime/common/mounts.hpp"

namespace brolga::runtime {

/// The process in a container for which one of the host's commands is run, and what its paths mean
/// on the host. Relative paths start from its directory.
struct Caller {
    /// Its root, as a path on the host.
    std::string root;
    std::string directory;
    Variables variables;
    Mounts mounts;

    std::string absolute(const std::string& path) const;
    /// With its links followed, if it exists. Nothing in /dev and /proc, which are the host's.
    std::optional<std::string> resolve(const std::string& path) const;
    /// The host's name for a path that is mounted, and that need not exist yet.
    std::optional<std::string> on_host(const std::string& path) const;
    /// A path by which this node's host can read any file that the caller has.
    std::optional<std::string> readable_on_host(const std::string& path) const;
    /// The file that a command's name means, in its directory or on its PATH.
    std::optional<std::string> find(const std::string& name) const;
};

/// The part of a path, or of one of Slurm's filename patterns, that must be a directory.
std::string directory_of(const std::string& path);

/// Throws if the caller has a `path` of its own, for which the host's would be taken.
void refuse_unmounted(const Caller& caller, const std::string& path, const std::string& what);

}  // namespace brolga::runtime
