#pragma once

#include <string>
#include <vector>

#include "runtime/common/container.hpp"
#include "runtime/jobs/slurm_jobs.hpp"

// Reaching a job's containers from any host, through steps that run the helper.
namespace brolga::runtime {

struct RunningContainer {
    RunningJob job;
    std::string node;
    /// One of these two is set.
    std::string step;
    std::string name;
    /// Empty while it is starting.
    std::string image;
    std::string digest;
};

/// By job, node and age.
std::vector<RunningContainer> running_containers(const RunningJobs& jobs);
/// The first that matches what is not empty. `label` is a name or a step.
RunningContainer choose_container(uint32_t job, const std::string& node, const std::string& label);
/// Replaces this process with an srun of the helper's `verb` on the container's node.
int execute_beside(const RunningContainer& container, const std::string& verb,
                   const std::vector<std::string>& arguments, bool terminal);

// The helper's side, on a node.
void print_local_containers(uint32_t job);
Container local_container(uint32_t job, const std::string& kind, const std::string& label);

}  // namespace brolga::runtime
