#pragma once

#include "plugin/command_line/settings.hpp"

// A node without the plugin would run a container's work on its host. These keep jobs off such
// nodes, and have Slurm fail there where `client::guard_prefix` cannot.
namespace brolga::plugin::guard {

/// Has the job's latest component ask for the node feature that the site names, if it names one.
void require_feature(const Settings& settings);

/// In sbatch: makes every srun of the script fail, unless it loads the plugin.
void arm_batch_script();
/// In any command, before it reads its options.
void disarm_batch_script();

/// In srun: gives the latest component's tasks a prolog that only containers have, or takes it off.
/// A prolog of the user's own stays.
void set_task_prolog(bool wanted);

}  // namespace brolga::plugin::guard
