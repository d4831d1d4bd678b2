#pragma once

#include <string>

// The submitting command's part in --container-save: seeing to it that no good file is lost.
namespace brolga::plugin::save_option {

/// Once the option has been read. Throws if it names a file that must not be replaced.
void check(bool is_salloc);

/// In an srun whose step has several nodes: has an older image stay until all have succeeded.
/// `step` is "JOB.STEP", once that is known.
void defer_replacement(const std::string& step = {});

/// In srun, just before the launch: arranges, as srun ends, to replace that image, and to fail if
/// the save was cut short.
void conclude_at_exit(const std::string& step);

}  // namespace brolga::plugin::save_option
