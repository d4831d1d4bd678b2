#pragma once

#include "runtime/keeper/process/input.hpp"

namespace brolga::runtime {

/// Starts the step's own containers, and keeps them until it is told to stop. A lone container is a
/// pod with no other members.
void keep_containers(const KeeperInput& input);

}  // namespace brolga::runtime
