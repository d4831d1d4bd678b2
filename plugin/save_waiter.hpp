#pragma once

#include <string>

#include "plugin/spank.hpp"

namespace brolga::plugin::node {

/// Slurm takes a step's status from its tasks alone, and no callback can change it. So on the node
/// that saves, each task forks: the child returns from here to run the command, and the parent
/// passes signals on, and ends as the command did. The last parent first has the helper save the
/// container, and fails if that does.
void fork_save_waiter(spank_t spank, const std::string& node);

}  // namespace brolga::plugin::node
