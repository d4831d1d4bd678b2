#pragma once

#include <functional>

#include "runtime/common/plan.hpp"
#include "runtime/keeper/keeper.hpp"

namespace brolga::runtime {

/// Starts the pod around the main container's plan, and keeps it until it is told to stop.
/// `plan_for` makes the plans of the other containers as that one was made.
void keep_pod(const Assignment& assignment, const Plan& main, Phases& timer,
              const std::function<Plan(const Request&)>& plan_for);

}  // namespace brolga::runtime
