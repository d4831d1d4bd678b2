#pragma once

#include <functional>
#include <optional>
#include <string>

#include "base/fd.hpp"
#include "join/protocol.hpp"
#include "runtime/keeper/keeper.hpp"

namespace brolga::runtime {

struct Supervision {
    join::Step step;
    /// Gets the ticket, or the failure.
    Fd asker;
    /// Becomes readable when the container is no longer wanted.
    Fd lifeline;
    /// On which the user's other processes ask about the container; may be empty.
    Fd listener;
    bool held = false;
    std::function<void(const Assignment&)> keeper = keep_container;
    /// The step's, if the caller has decoded it already.
    std::optional<Request> request;
    /// On which the last task asks for the step's save; empty if it has none on this node.
    Fd saver;
};

/// Runs a keeper under the site's time-outs, serves its container, and at the end leaves no process
/// or file of it. The calling process stays in the host's namespaces, and is good for nothing else.
/// Gives 1 if files that the step wrote could not be kept, and otherwise 0.
int supervise(Supervision supervision);

/// The node's side of a Slurm step: its own container, or a visit to a named one.
void supervise_step(Fd question, Fd lifeline, Fd saver);

/// Runs a command in a step's container from this process, with this terminal. An empty command is
/// a shell. Gives its exit status.
int run_in_container(const join::Step& step, const std::vector<std::string>& command);

/// Waits for the command. The terminal signals it directly; what is sent to us is passed on.
int wait_in_foreground(Process& command);

/// Enters a container and replaces this process with the command, or a shell.
int execute_inside(const join::Ticket& ticket, Variables variables,
                   std::vector<std::string> command);

}  // namespace brolga::runtime
