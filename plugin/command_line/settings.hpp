#pragma once

#include <optional>
#include <string>
#include <vector>

namespace brolga::plugin {

/// The plugin's arguments in plugstack.conf, the only input that a user cannot forge.
struct Settings {
    std::string site_directory = "/etc/brolga";
    /// What --environment is called; the other options take their names from it.
    std::string option = "environment";
    std::optional<bool> pyxis_options;
    /// Whether srun makes a step fail on a node that lacks the plugin.
    bool guard = true;
    /// The node feature that container jobs require, if any.
    std::string feature;
    /// If not empty, the only partitions and groups that may use containers.
    std::vector<std::string> partitions;
    std::vector<std::string> groups;
    /// A mistake in the arguments. It fails only the steps that ask for a container.
    std::string mistake;
};

Settings parse_settings(const std::vector<std::string>& arguments);

/// Throws if the settings are wrong, or leave out the calling user or `partition`. An empty
/// partition is not known yet, and passes.
void check_access(const Settings& settings, const std::string& partition);

}  // namespace brolga::plugin
