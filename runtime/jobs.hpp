#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "base/process.hpp"
#include "runtime/container.hpp"

// Reaching a job's containers from any host, through Slurm.
namespace brolga::runtime {

/// An srun that runs the helper on the host, beside the other steps of `job`.
Command helper_step(uint32_t job, const std::vector<std::string>& srun_options,
                    const std::vector<std::string>& arguments);

struct RunningContainer {
    uint32_t job = 0;
    std::string node;
    /// One of these two is set.
    std::string step;
    std::string name;
    /// Empty while it is starting.
    std::string image;
    std::string digest;
};

uint32_t parse_job_id(const std::string& text);
/// The number of nodes of each of the user's running jobs, or of the one given, by job id.
using JobSizes = std::map<uint32_t, unsigned>;
JobSizes own_running_jobs(uint32_t only = 0);
/// The options for a `helper_step` with one task on each of a job's nodes.
std::vector<std::string> on_every_node(unsigned nodes, const std::string& step_name);
/// By job, node and age.
std::vector<RunningContainer> running_containers(const JobSizes& jobs);
/// The first that matches what is not empty. `label` is a name or a step.
RunningContainer choose_container(uint32_t job, const std::string& node, const std::string& label);
/// Replaces this process with an srun of the helper's `verb` on the container's node.
int execute_beside(const RunningContainer& container, const std::string& verb,
                   const std::vector<std::string>& arguments, bool terminal);

// The helper's side, on a node.
void print_local_containers(uint32_t job);
Container local_container(uint32_t job, const std::string& kind, const std::string& label);

}  // namespace brolga::runtime
