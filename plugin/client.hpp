#pragma once

#include "plugin/command_line/settings.hpp"
#include "plugin/spank.hpp"

// The plugin inside srun, sbatch and salloc, where it runs as the user.
namespace brolga::plugin::client {

/// Before the options are parsed.
void forget_inherited_options();

/// After the options of each component: checks them and puts the request in the job's variables.
void submit(spank_t spank, const Settings& settings);

/// In srun, once the step exists and before it is launched.
void prepare_launch(spank_t spank, const Settings& settings);

/// Says that a batch script wants a container. sbatch sets it last, so it alone survives
/// --export-file, and the node can then refuse to run the script on the host.
inline constexpr const char* batch_marker = "SLURM_SPANK_BROLGA_BATCH";

/// Put before a step's command by srun, and taken off by the plugin on each node. A node without
/// the plugin therefore cannot run the command on its host, and says why.
inline constexpr std::string_view guard_prefix = "/the-brolga-plugin-is-not-loaded-on-this-node/";

}  // namespace brolga::plugin::client
