#include "parallax/upkeep/job_queue.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <sstream>

#include "base/error.hpp"
#include "base/log.hpp"
#include "base/process.hpp"
#include "base/text.hpp"
#include "parallax/common/files.hpp"

namespace brolga::parallax {

namespace {

/// The lines that one of Slurm's commands prints. After one failure it is not troubled again.
/// Of several clusters, one that does not answer may give only a message.
std::optional<std::vector<std::string>> ask_slurm(const std::vector<std::string>& argv,
                                                  bool asks_all_clusters = false) {
    static bool own_has_failed = false;
    static bool any_has_failed = false;
    bool& has_failed = asks_all_clusters ? any_has_failed : own_has_failed;
    if (has_failed) {
        return std::nullopt;
    }
    // Any of these could hide jobs, or show another cluster's.
    Variables variables = current_variables();
    std::erase_if(variables, [](const auto& entry) {
        const std::string& name = entry.first;
        return name.starts_with("SQUEUE_") || name.starts_with("SCONTROL_") ||
               name == "SLURM_CLUSTERS";
    });
    variables["SLURM_TIME_FORMAT"] = "%s";
    variables["PATH"] = fmt::format("{}:{}", value_or(variables, "PATH"), system_path);
    try {
        // `run` would keep only the end of a very long list.
        const Fd lines = make_memory_file();
        const Output output = run({.argv = argv, .env = variables, .fds = {{1, lines.get()}}},
                                  Deadline::after(std::chrono::seconds(30)));
        if (output.status == 0 && (!asks_all_clusters || output.err.empty())) {
            return split(read_tail(lines.get(), size_t{1} << 30), '\n');
        }
        log::debug(fmt::format("{}: {}", argv[0], trim(output.err)));
    } catch (const Error& error) {
        log::debug(error.what());
    }
    has_failed = true;
    return std::nullopt;
}

std::string slurm_setting(const std::string& name) {
    static const std::vector<std::string> lines =
        ask_slurm({"scontrol", "show", "config"}).value_or(std::vector<std::string>());
    for (const std::string_view line : lines) {
        if (const size_t equals = line.find('=');
            equals != std::string_view::npos && trim(line.substr(0, equals)) == name) {
            return std::string(trim(line.substr(equals + 1)));
        }
    }
    return {};
}

bool can_see_jobs_of(uid_t user) {
    return user == outer_uid() || outer_uid() == 0 ||
           slurm_setting("PrivateData").find("jobs") == std::string::npos;
}

/// "sbatch --clusters" and federations both need the database.
bool reaches_other_clusters() {
    return slurm_setting("AccountingStorageType").ends_with("slurmdbd");
}

}  // namespace

std::string own_cluster() {
    // The file first, to spare the controller a request at each submission.
    const std::string path = value_or(current_variables(), "SLURM_CONF", "/etc/slurm/slurm.conf");
    constexpr std::string_view key = "clustername=";
    std::string name;
    for (std::string& line : split(read_file_if_exists(path, 64 << 20).value_or(""), '\n')) {
        // Slurm puts the name in lower case too.
        std::transform(line.begin(), line.end(), line.begin(),
                       [](unsigned char c) { return static_cast<char>(std::tolower(c)); });
        if (const std::string_view text = trim(line); text.starts_with(key)) {
            name = text.substr(key.size(), text.find_first_of(" \t#") - key.size());
        }
    }
    return name.empty() ? slurm_setting("ClusterName") : name;
}

bool JobQueue::load_jobs() {
    if (jobs_) {
        return true;
    }
    const auto lines = ask_slurm({"squeue", "--all", "--noheader", "--format=%A %i %U %V"});
    if (!lines) {
        return false;
    }
    std::map<uint32_t, Job> jobs;
    for (const std::string& line : *lines) {
        std::vector<std::string> fields = split(line, ' ');
        fields.resize(4);
        const auto id = parse_number<uint32_t>(fields[0]);
        const auto user = parse_number<uid_t>(fields[2]);
        if (!id || !user) {
            // A site's own wrapper may print anything, and then proves nothing.
            return false;
        }
        jobs[*id] = {fields[1], *user, parse_number<time_t>(fields[3]).value_or(0)};
    }
    jobs_ = std::move(jobs);
    return true;
}

bool JobQueue::load_steps() {
    if (steps_) {
        return true;
    }
    const auto lines = ask_slurm({"squeue", "--all", "--noheader", "--steps", "--format=%i"});
    if (!lines) {
        return false;
    }
    steps_.emplace();
    for (const std::string& line : *lines) {
        // The components of one step are "12.0+0" and "12.0+1".
        steps_->emplace(trim(line.substr(0, line.find('+', line.find('.')))));
    }
    return true;
}

bool JobQueue::load_runnable() {
    if (runnable_) {
        return true;
    }
    std::vector<std::string> argv{"squeue", "--all", "--noheader", "--states=all",
                                  "--Format=UserID,SubmitTime,RestartCnt,BatchFlag,StateCompact"};
    if (reaches_other_clusters()) {
        argv.emplace_back("--clusters=all");
    }
    const auto lines = ask_slurm(argv, reaches_other_clusters());
    if (!lines) {
        return false;
    }
    const std::set<std::string> ended{"BF", "CA", "CD", "DL", "F", "NF", "OOM", "PR", "TO"};
    std::vector<Runnable> jobs;
    for (const std::string& line : *lines) {
        if (line.starts_with("CLUSTER: ")) {
            continue;
        }
        Runnable job;
        int restarts = 0;
        int is_batch = 0;
        std::string state;
        if (std::istringstream fields(line);
            !(fields >> job.user >> job.submitted >> restarts >> is_batch >> state)) {
            return false;
        }
        job.was_requeued = restarts != 0;
        if (is_batch != 0 || !ended.contains(state)) {
            jobs.push_back(job);
        }
    }
    runnable_ = std::move(jobs);
    return true;
}

bool JobQueue::rules_out_jobs(const std::string& cluster, uid_t user, time_t from, time_t until) {
    // Whether another cluster keeps jobs private is not known here.
    if (cluster != slurm_setting("ClusterName") || !can_see_jobs_of(user) ||
        (reaches_other_clusters() && user != outer_uid() && outer_uid() != 0)) {
        return false;
    }
    return load_runnable() && runnable_ &&
           std::none_of(runnable_->begin(), runnable_->end(), [&](const Runnable& job) {
               return job.user == user && job.submitted >= from &&
                      (job.submitted <= until || job.was_requeued);
           });
}

JobQueue::State JobQueue::state_of(const JobStep& step, uid_t user) {
    const std::string cluster = slurm_setting("ClusterName");
    if (!cluster.empty() && cluster != step.cluster) {
        return State::elsewhere;
    }
    if (cluster.empty() || !load_jobs() || !jobs_) {
        return State::hidden;
    }
    const auto found = jobs_->find(step.job);
    if (found == jobs_->end()) {
        return can_see_jobs_of(user) ? State::ended : State::hidden;
    }
    const Job& job = found->second;
    if (job.user != user) {
        return State::elsewhere;
    }
    // A heterogeneous job's steps are spread over its components, so the whole job counts.
    if (!step.step || job.label.find('+') != std::string::npos || !load_steps() || !steps_) {
        return State::listed;
    }
    return steps_->contains(fmt::format("{}.{}", job.label, *step.step)) ||
                   steps_->contains(fmt::format("{}.{}", step.job, *step.step))
               ? State::listed
               : State::ended;
}

bool JobQueue::has_job_submitted_by(time_t time, uid_t user) {
    return load_jobs() && jobs_ && std::any_of(jobs_->begin(), jobs_->end(), [&](const auto& job) {
               return job.second.user == user && job.second.submitted <= time;
           });
}

}  // namespace brolga::parallax
