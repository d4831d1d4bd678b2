#pragma once

#include <string>
#include <string_view>

// The options of the srun, sbatch or salloc that has loaded us, as Slurm itself has read them from
// the command line, variables and #SBATCH lines. SPANK does not show them, so this uses the
// functions that serve Slurm's cli_filter plugins, which are the same from 22.05 to 26.05.
namespace brolga::plugin {

/// Whether this program's name contains `name`.
bool is_called(std::string_view name);

/// For the component whose options have just been read. An option that this release of Slurm lacks
/// is not set.
bool has_slurm_option(const char* name);
std::string slurm_option(const char* name);
/// An empty value takes the option away.
void set_slurm_option(const char* name, const std::string& value);

/// Whether srun will end a step whose tasks end far apart, by --wait or the site's WaitTime.
bool kills_stragglers();

/// The heterogeneous group that srun's latest component is for. Call it once for each.
unsigned next_component_group();

/// Whether Slurm or any of its plugins offers this option.
bool takes_option(std::string_view name);

/// Answers `join::list_options_variable`.
void print_slurm_options();

}  // namespace brolga::plugin
