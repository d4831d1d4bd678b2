#pragma once

#include <functional>
#include <optional>
#include <string>

#include "base/fd.hpp"
#include "join/protocol.hpp"
#include "runtime/keeper/pod/life_cycle.hpp"

namespace brolga::runtime {

struct Supervision {
    join::Step step;
    /// Gets the ticket, or the failure.
    Fd asker;
    /// Becomes readable when the container is no longer wanted.
    Fd lifeline;
    /// On which the user's other processes ask about the container; may be empty.
    Fd listener;
    /// The container is a named one.
    bool outlasts_step = false;
    std::function<void(const KeeperInput&)> keeper = keep_containers;
    /// The step's, if the caller has decoded it already.
    std::optional<Request> request;
    /// On which the last task asks for the step's save; empty if it has none on this node.
    Fd saver;
    /// Whether the asker gets the container's description in place of a ticket.
    bool describes = false;
    /// False keeps Slurm's commands from the container, whatever the site allows.
    bool serves_slurm_commands = true;
    /// What will run in the container, if the step does not say.
    std::vector<std::string> command;
};

/// Runs a keeper under the site's time-outs, serves its container, and at the end leaves no process
/// or file of it. The calling process stays in the host's namespaces, and is good for nothing else.
/// Gives 1 if files that the step wrote could not be kept, and otherwise 0.
int supervise(Supervision supervision);

}  // namespace brolga::runtime
