#pragma once

#include <cstdint>
#include <string>

#include "base/variables.hpp"
#include "runtime/keeper.hpp"

// Slurm kills every process of a step when it ends, so a named container lives in a step of its
// own: the holder, one task on each node of the job, which lasts as long as the job does.
namespace brolga::runtime {

/// Unless this host has done so already, runs the holder step and waits for its end.
int launch_holder(uint32_t job);
/// Does that in a process of its own.
void spawn_holder_launcher(uint32_t job, const Variables& variables);

/// The holder's task: starts each container that a step asks for.
int hold(uint32_t job);

/// The job's container of that name on this node. If there is none and `may_start`, has the holder
/// start the one that the assignment's step describes.
Container find_named_container(const Assignment& assignment, const std::string& name,
                               bool may_start);

}  // namespace brolga::runtime
