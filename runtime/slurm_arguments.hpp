#pragma once

#include <functional>
#include <string>
#include <vector>

namespace brolga::runtime {

/// Calls `visit` with the name and value of each option of srun, sbatch or salloc that has a value,
/// and writes back what it leaves in the value. It stops at the first word that could be the user's
/// command, and gives that word's index.
size_t visit_slurm_options(std::vector<std::string>& argv,
                           const std::function<void(const std::string&, std::string&)>& visit);

}  // namespace brolga::runtime
