#pragma once

namespace brolga::plugin::node {

/// Slurm 24.11.0 to 24.11.6, 25.05.0 and 25.05.1 start a task prolog through slurmstepd's own
/// program, which they hold open, and which cannot find its libraries in a container. This puts the
/// static guest behind that descriptor. For a task that is about to enter its container.
void replace_script_launcher();

}  // namespace brolga::plugin::node
