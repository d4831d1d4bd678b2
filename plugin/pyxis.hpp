#pragma once

#include "base/variables.hpp"
#include "plugin/command_line/settings.hpp"
#include "plugin/spank.hpp"

// Sharing a plugstack.conf with Pyxis.
namespace brolga::plugin::pyxis {

/// Whether --container-* are ours. Unless the site says, they stay Pyxis's while it is loaded.
bool options_are_ours(const Settings& settings);

/// The same for PYXIS_CONTAINER_*, which Pyxis reads whenever it is loaded.
bool variables_are_ours(const Settings& settings);

/// For a step that has a container of ours. Throws if its variables show that it asks Pyxis too.
void refuse_second_container(const Variables& variables, const Settings& settings);

/// On a node: the job was submitted for Pyxis, which has since gone. Slurm would drop its options.
bool is_missed(spank_t spank);

}  // namespace brolga::plugin::pyxis
