#pragma once

#include "runtime/keeper/container/plan.hpp"
#include "runtime/keeper/process/input.hpp"

namespace brolga::runtime {

/// Starts the step's own containers, and keeps them until it is told to stop. A lone container is a
/// pod with no other members.
void keep_containers(const KeeperInput& input);

/// The part of that which follows the plan of a main container with an image.
void keep_planned(const KeeperInput& input, const Plan& plan, Phases& timer);

}  // namespace brolga::runtime
