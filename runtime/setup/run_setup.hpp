#pragma once

#include "runtime/common/setup_image.hpp"

namespace brolga::runtime {

/// In a helper of its own: runs each table of a [setup] whose result no store has, unless another
/// process is doing so, and stores the results. Throws if a command fails, which stores nothing.
SetupAnswer run_setup(const SetupWanted& wanted);

}  // namespace brolga::runtime
