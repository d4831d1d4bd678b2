#pragma once

#include "plugin/command_line/settings.hpp"
#include "plugin/spank.hpp"

// The plugin inside slurmstepd and its tasks.
namespace brolga::plugin::node {

// As root, in slurmstepd. These never read the request or open a path that the user chose.

/// Before the tasks are forked. A failure here would drain the node, so it is kept for `enter`.
void prepare(spank_t spank) noexcept;
/// After each task. The last one stops the container.
void task_ended();
/// After the step's processes have been killed.
void finish(spank_t spank, const Settings& settings);

// As the user, in each task.

/// Enters the container, if the step asks for one. Gives false if the task must not run.
bool enter(spank_t spank, const Settings& settings) noexcept;

}  // namespace brolga::plugin::node
