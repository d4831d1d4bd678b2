#pragma once

#include "runtime/keeper.hpp"

namespace brolga::runtime {

/// The keeper of a step that uses a named container. If the step needs mounts that the container
/// lacks, it gets them in a copy of the container's mount namespace, so no other step sees them.
void visit_named_container(const Assignment& assignment);

}  // namespace brolga::runtime
