#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/variables.hpp"
#include "runtime/keeper/keeper.hpp"

// Slurm kills every process of a step when it ends, so a named container lives in a step of its
// own: the holder, one task on each node of the job, which lasts as long as the job does.
namespace brolga::runtime {

/// Unless this host has done so already, runs the holder step until the job ends.
int launch_holder(uint32_t job);
/// Does that in a process of its own.
void spawn_holder_launcher(uint32_t job, const Variables& variables);

/// The holder's task: starts each container that a step asks for, and prints "NODE/NAME" for it.
/// `lost` has those lines from the job's earlier holders, which were killed.
int hold(uint32_t job, const std::vector<std::string>& lost);

/// The job's container of that name on this node. If there is none and `may_start`, has the holder
/// start the one that the assignment's step describes, unless one of that name has been lost.
Container find_named_container(const Assignment& assignment, const std::string& name,
                               bool may_start);

}  // namespace brolga::runtime
