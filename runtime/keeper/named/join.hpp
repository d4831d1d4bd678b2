#pragma once

#include "runtime/keeper/process/input.hpp"

namespace brolga::runtime {

/// The keeper of a step that uses a named container. The step gets its own view of it.
void join_named_container(const KeeperInput& input);

}  // namespace brolga::runtime
