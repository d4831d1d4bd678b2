#pragma once

#include <string>
#include <vector>

#include "base/fd.hpp"
#include "base/variables.hpp"

// The output of init containers and sidecars, as DIRECTORY/JOB/STEP/NODE.CONTAINER.log. Plain files
// on a shared filesystem can be read from any host, and outlast the job.
namespace brolga::runtime {

struct PodLog {
    /// "local" for `brolga run`, whose step is then a process id.
    std::string job;
    std::string step;
    std::string node;
    std::string container;

    std::string path(const std::string& directory) const;
};

/// BROLGA_LOG_DIR, else .brolga-logs in SCRATCH or HOME. Empty if none is set.
std::string pod_log_directory(const Variables& variables);

/// For appending and reading. If the file cannot be had, warns and gives one in memory.
Fd open_pod_log(const std::string& directory, const PodLog& log);

/// By step, node and container.
std::vector<PodLog> pod_logs(const std::string& directory, const std::string& job);

}  // namespace brolga::runtime
