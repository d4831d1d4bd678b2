#pragma once

#include <chrono>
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
    /// For an element of an array, its other id, such as "27_1", which becomes a link to `job`.
    std::string alias;

    std::string path(const std::string& directory) const;
};

/// BROLGA_LOG_DIR, else .brolga-logs in SCRATCH or HOME. Empty if none is set.
std::string pod_log_directory(const Variables& variables);

/// At this size a log becomes the earlier one, in place of the one before.
inline constexpr off_t pod_log_limit = 10 << 20;
std::string earlier_pod_log(const std::string& path);

/// Makes the file if need be, and gives its path.
std::string make_pod_log(const std::string& directory, const PodLog& log);

/// Removes the logs of jobs that have written none for `age`, and no other files. Gives their size.
uint64_t remove_old_pod_logs(const std::string& directory, std::chrono::seconds age, bool dry_run);

/// By step, node and container.
std::vector<PodLog> pod_logs(const std::string& directory, const std::string& job);

}  // namespace brolga::runtime
