#pragma once

#include <string>
#include <vector>

#include "base/variables.hpp"

namespace brolga::ctl::apptainer {

/// Runs the command as --pid asks, and gives its exit status. This process must just have entered
/// the container, and is good for nothing else.
int execute_with_own_pids(const std::vector<std::string>& command, const Variables& variables);

}  // namespace brolga::ctl::apptainer
