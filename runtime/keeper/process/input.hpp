#pragma once

#include <string>

#include "edf/site.hpp"
#include "runtime/common/request.hpp"
#include "runtime/keeper/process/channel.hpp"

// The keeper is the process that does a step's work on a node, and then owns its mounts. Any of
// that may hang in a filesystem, so a supervisor watches it.
namespace brolga::runtime {

/// What a keeper works from.
struct KeeperInput {
    const join::Step& step;
    /// The step's, decoded.
    const Request& request;
    const edf::Site& site;
    /// The container is to serve many steps, so it gets no files of this one.
    bool outlasts_step = false;
    /// The directory for writable layers on a local disk; empty if they stay in memory.
    std::string layer;
    /// Listened on for the container's host commands, by the supervisor.
    int host_socket = -1;
    SupervisorChannel supervisor;
    /// What will run in the container, as far as that is known.
    std::vector<std::string> command;
};

}  // namespace brolga::runtime
