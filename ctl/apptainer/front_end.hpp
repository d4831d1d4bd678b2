#pragma once

#include <string>
#include <vector>

#include "ctl/apptainer/command_line.hpp"

// What `brolga` does when it is called as `apptainer` or `singularity`.
namespace brolga::ctl::apptainer {

bool is_called_as_apptainer(std::string_view program);
/// Takes the words after the program's name, and gives the exit status.
int run_front_end(const std::vector<std::string>& words);

int pull(const CommandLine& line);
/// For both exec and run.
int run_container(const CommandLine& line);

}  // namespace brolga::ctl::apptainer
