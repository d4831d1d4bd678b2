#pragma once

#include <functional>
#include <string>

#include "base/process.hpp"
#include "runtime/relay/caller.hpp"
#include "runtime/relay/slurm_arguments.hpp"

// Slurm's commands open files on the host, where a container's file has another path, or none.
namespace brolga::runtime {

/// The largest script that Slurm can be set to take.
inline constexpr size_t script_limit = 512 << 20;

struct Translation {
    const Caller& caller;
    /// The step's variables as Slurm gave them. Their paths are the host's already.
    const Variables& job;
    /// Asks a command for its options. That takes a process, so it is called only if need be.
    std::function<SlurmOptions(const Command&)> options;
    /// The text of a script that comes through this descriptor, which must stay for sbatch to read.
    std::function<std::string(int)> read_descriptor;
};

/// Whether it is srun, sbatch or salloc.
bool starts_tasks(const Command& command);

/// Makes the paths in a command's arguments, variables and #SBATCH lines mean on the host what they
/// mean to the caller. Throws for one that cannot. Gives the directory in the container in which
/// its tasks are to start, as `join::script_directory_variable` has it.
std::string translate_paths(Command& command, const Translation& translation);

}  // namespace brolga::runtime
