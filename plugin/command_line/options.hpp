#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/variables.hpp"
#include "plugin/command_line/settings.hpp"

// The options that the plugin adds to srun, sbatch and salloc.
namespace brolga::plugin {

struct Option {
    /// The standard name, which a site may change.
    const char* name;
    /// Null for a switch.
    const char* argument;
    const char* help;
};

/// Options as they were given: in order, as "name=value" under their standard names.
using GivenOptions = std::vector<std::string>;

const std::vector<Option>& own_options();
/// What this site calls an option; empty if it does not have it.
std::string site_name(std::string_view name, const Settings& settings, bool has_pyxis_options);

bool has_option(const GivenOptions& options, const std::string& name);
bool replaces_image(const std::string& option);
bool asks_for_host(const GivenOptions& options);
bool names_edf(const GivenOptions& options);

/// Whether PYXIS_CONTAINER_IMAGE or PYXIS_CONTAINER_NAME is set. On their own, as from a profile,
/// Pyxis's other variables ask for no container.
bool variables_ask_for_container(const Variables& variables);
/// Puts the options that Enroot's and Pyxis's variables stand for before those that were given.
/// Gives false, and changes nothing, unless a container is asked for in Pyxis's way, or the command
/// `inherits` one that was.
bool add_pyxis_variables(GivenOptions& options, const Variables& variables, bool inherits = false);
/// Those of Enroot's variables that stand for options.
std::vector<std::string> enroot_variables();

/// The value `given` for Slurm's --constraint or --prefer, with a node feature required as well.
std::string with_node_feature(std::string_view option, const std::string& given,
                              const std::string& feature);

}  // namespace brolga::plugin
