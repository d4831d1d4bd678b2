#pragma once

#include <optional>
#include <string>
#include <vector>

// SPANK does not show a plugin Slurm's own options, so the few that matter are read from argv.
namespace brolga::plugin {

std::vector<std::string> own_command_line();

/// Whether this program's name contains `name`.
bool is_called(std::string_view name);

/// The value of the last `--name=VALUE` or `--name VALUE` among `words`.
std::optional<std::string> option_value(const std::vector<std::string>& words,
                                        const std::string& name);

/// Whether --dependency is among the words, or in the directives of a script that they name.
bool has_dependency(std::vector<std::string> words);

/// The heterogeneous group that each of srun's components is for, in the order of their parsing.
std::vector<unsigned> component_groups(const std::vector<std::string>& words);

}  // namespace brolga::plugin
