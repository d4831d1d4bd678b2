#pragma once

#include <string>
#include <vector>

#include "base/process.hpp"
#include "edf/site.hpp"
#include "runtime/builder/workspace.hpp"
#include "runtime/keeper/process/namespaces.hpp"

namespace brolga::runtime {

/// Podman as a builder, for use under `run_isolated`. It has the workspace's storage and none of
/// the user's own settings, it cannot pull, and its root can pretend to change owners and ids.
class BuildPodman {
public:
    using Words = std::vector<std::string>;

    /// `user` is who we were outside the namespaces.
    BuildPodman(const edf::Site& site, const Workspace& workspace, Variables variables,
                const Ids& user);

    /// With its output on our stderr. Gives its exit status.
    int show(const Words& arguments) const;
    /// Its standard output, or nothing if it fails.
    std::optional<std::string> try_to(const Words& arguments) const;
    /// The same, but a failure is an Error that says what it could not do.
    std::string ask(const Words& arguments, const std::string& purpose) const;

    /// Those that an interrupted build has left in the storage.
    void remove_containers() const;

private:
    Command command(const Words& arguments) const;

    const edf::Site& site_;
    /// In memory, and this build's alone.
    std::string state_;
    Words options_;
    Variables variables_;
};

}  // namespace brolga::runtime
