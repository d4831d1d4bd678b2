#pragma once

#include <array>

#include "join/protocol.hpp"
#include "runtime/common/container.hpp"

namespace brolga::runtime {

inline constexpr std::array slurm_commands{"srun",    "sbatch", "salloc", "squeue", "scontrol",
                                           "scancel", "sinfo",  "sacct",  "sstat",  "sbcast"};

/// Accepts one stand-in (guest/relay.cpp). A child, which the caller must reap, runs the host's
/// Slurm command or task prolog with the stand-in's descriptors, until it ends or the stand-in
/// does.
void serve_host_command(int listener, const join::Step& step, const Container& container,
                        bool allow_slurm_commands);

/// A program's variables without what its container did to them, so that they suit the host again.
Variables variables_for_host(Variables inside, const Variables& job, const Variables& container);

}  // namespace brolga::runtime
