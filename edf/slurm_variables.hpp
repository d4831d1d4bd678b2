#pragma once

#include <string_view>

// Which variables are Slurm's. Each question has its answer here, and nowhere else.
namespace brolga::edf {

/// SLURM_*, which a node can supply.
bool is_job_variable(std::string_view name);
/// Those among them that differ between the tasks of a step.
bool is_task_variable(std::string_view name);
/// Those that a batch script has too, with values that are wrong for the steps that it starts.
bool is_step_variable(std::string_view name);

/// What makes a process a rank of its step's MPI job. PMIx's own settings are not among them.
bool is_rank_variable(std::string_view name);
/// What Slurm tells a task about its job, its rank and its GPUs. No image or EDF replaces these.
bool belongs_to_slurm(std::string_view name);

/// What would tie one of Slurm's commands to the enclosing job, or change its options. The
/// variables that say how to reach the cluster are not among them.
bool steers_slurm_commands(std::string_view name);

}  // namespace brolga::edf
