#pragma once

#include "join/protocol.hpp"
#include "runtime/common/mounts.hpp"

namespace brolga::runtime {

/// The files that Slurm has made on the host for this step and expects its tasks to see: a batch
/// script, a broadcast program, MPI's directories. Those that `existing` shows are left out.
Mounts step_mounts(const join::Step& step, const Mounts& existing);

}  // namespace brolga::runtime
