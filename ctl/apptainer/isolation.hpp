#pragma once

#include "ctl/apptainer/command_line.hpp"

namespace brolga::ctl::apptainer {

/// Runs the command in the namespaces that --pid, --ipc and --net ask for. This process must just
/// have entered the container, and is good for nothing else. Gives the exit status.
int execute_isolated(const CommandLine& line, const std::vector<std::string>& command,
                     const Variables& variables);

}  // namespace brolga::ctl::apptainer
