#pragma once

#include <sys/types.h>

#include <cstdint>
#include <string>

// Slurm ends every process of a finished step, so something else must hold the job's idle mounts
// (parallax/fuse/shelf.hpp) from one step to the next.
namespace brolga::runtime {

/// Beside the process `srun`, with its variables: sees to it that the job has a shelf on each node,
/// if that is likely to pay. Lasts as long as the shelves do.
int launch_shelf(uint32_t job, uint32_t step, pid_t srun, const std::string& site_directory);

/// Holds mounts until the job ends, or the process `owner` does.
int keep_shelf(uint32_t job, int owner = -1);

}  // namespace brolga::runtime
