#pragma once

#include "base/fd.hpp"

namespace brolga::runtime {

/// The node's side of a Slurm step: its own container, or its view of a named one.
void supervise_step(Fd question, Fd lifeline, Fd saver);

}  // namespace brolga::runtime
