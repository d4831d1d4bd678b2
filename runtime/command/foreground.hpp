#pragma once

#include <string>
#include <vector>

#include "base/process.hpp"
#include "join/protocol.hpp"
#include "join/ticket.hpp"
#include "runtime/common/request.hpp"

// A container without Slurm, in the process of a `brolga` command.
namespace brolga::runtime {

/// The step of a `brolga` command: this process's variables and directory, and no job.
join::Step local_step(const Request& request);

/// Runs a command in a step's container from this process, with this terminal. An empty command is
/// a shell. Gives its exit status.
int run_in_container(const join::Step& step, const std::vector<std::string>& command);

/// Waits for the command. The terminal signals it directly; what is sent to us is passed on.
int wait_in_foreground(Process& command);

/// Enters a container and replaces this process with the command, or a shell.
int execute_inside(const join::Ticket& ticket, Variables variables,
                   std::vector<std::string> command);

}  // namespace brolga::runtime
