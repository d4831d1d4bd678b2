#pragma once

#include "runtime/keeper/container/plan.hpp"
#include "runtime/keeper/process/input.hpp"

// How a keeper gets its images, and keeps them from being removed.
namespace brolga::runtime {

/// `make_plan`, under the supervisor's time-outs. The image is marked as in use until the
/// supervisor ends.
Plan plan_supervised(const KeeperInput& input, const Request& request);

/// Keeps the container's image files open for as long as the keeper lives, so that a save does not
/// take one from under it. Gives a path that leads to its own image whatever happens to the name.
std::string keep_image_files(const Container& container, const SupervisorChannel& supervisor);

}  // namespace brolga::runtime
