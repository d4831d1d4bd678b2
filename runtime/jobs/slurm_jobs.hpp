#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/process.hpp"

// Asking Slurm's commands about the user's jobs, and running the helper in them.
namespace brolga::runtime {

inline constexpr std::chrono::seconds slurm_timeout{60};

struct RunningJob {
    uint32_t id = 0;
    unsigned nodes = 1;
    /// As squeue shows it, such as "27+1".
    std::string name;
};

/// An srun that runs the helper on the host, beside the other steps of `job`.
Command helper_step(const RunningJob& job, const std::vector<std::string>& srun_options,
                    const std::vector<std::string>& arguments);

uint32_t parse_job_id(const std::string& text);
/// Whether it names an element of an array ("27_1") or a component of a heterogeneous job ("27+1").
bool is_composite_job_id(const std::string& text);
/// The number of a job that is named in any of these ways.
uint32_t find_job(const std::string& text);
/// Whether the job still has its nodes, and is not being ended. Nothing if Slurm does not say.
std::optional<bool> job_goes_on(uint32_t job);
/// Cancels a step, or for a batch script its job.
void cancel_step(uint32_t job, uint32_t step);
/// The user's running jobs, or the one given, by id.
using RunningJobs = std::map<uint32_t, RunningJob>;
RunningJobs own_running_jobs(uint32_t only = 0);
/// The options for a `helper_step` with one task on each of a job's nodes.
std::vector<std::string> on_every_node(unsigned nodes, const std::string& step_name);
}  // namespace brolga::runtime
