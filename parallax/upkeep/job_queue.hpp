#pragma once

#include <sys/types.h>

#include <ctime>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "parallax/common/options.hpp"

namespace brolga::parallax {

/// The name of the cluster that this host submits to; empty if it is not known.
std::string own_cluster();

/// Slurm's word on whether the job behind a mark is still there. It asks when it first must, and
/// keeps the answer, so it can judge only marks that were listed before that.
class JobQueue {
public:
    enum class State {
        /// Pending, running or suspended.
        listed,
        ended,
        /// Slurm does not answer on this host, or keeps the user's jobs private.
        hidden,
        /// It is no job of that user's on this cluster, though it may be one on another.
        elsewhere
    };

    State state_of(const JobStep& step, uid_t user);
    bool has_job_submitted_by(time_t time, uid_t user);
    /// True only if Slurm says that no job which `user` submitted from `cluster` between those
    /// times can run, even by being requeued.
    bool rules_out_jobs(const std::string& cluster, uid_t user, time_t from, time_t until);

private:
    struct Job {
        /// As steps are shown: "12", "12_3" in an array, or "12+1" in a heterogeneous job.
        std::string label;
        uid_t user = 0;
        time_t submitted = 0;
    };

    /// One that has not ended, or a batch job that Slurm remembers.
    struct Runnable {
        uid_t user = 0;
        time_t submitted = 0;
        /// Then the time is that of the requeueing.
        bool was_requeued = false;
    };

    /// These three are false if Slurm does not answer.
    bool load_jobs();
    bool load_steps();
    bool load_runnable();

    std::optional<std::map<uint32_t, Job>> jobs_;
    std::optional<std::set<std::string>> steps_;
    std::optional<std::vector<Runnable>> runnable_;
};

}  // namespace brolga::parallax
