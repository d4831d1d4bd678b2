#pragma once

#include "runtime/keeper/keeper.hpp"

namespace brolga::runtime {

/// The keeper of a step that uses a named container. The step gets its own view of it.
void visit_named_container(const Assignment& assignment);

}  // namespace brolga::runtime
