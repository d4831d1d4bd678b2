#pragma once

#include <cstdint>
#include <string>
#include <vector>

// Slurm kills every process of a step when it ends, so a named container lives in a step of its
// own: the holder, one task on each node of the job, which lasts as long as the job does.
namespace brolga::runtime {

/// Unless this host has done so already, runs the holder step until the job ends.
int launch_holder(uint32_t job);

/// The holder's task: starts each container that a step asks for, and prints "NODE/NAME" for it.
/// `lost` has those lines from the job's earlier holders, which were killed.
int hold(uint32_t job, const std::vector<std::string>& lost);

}  // namespace brolga::runtime
