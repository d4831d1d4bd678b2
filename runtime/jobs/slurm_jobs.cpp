#include "runtime/jobs/slurm_jobs.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "base/error.hpp"
#include "base/layout.hpp"
#include "base/text.hpp"
#include "edf/slurm_variables.hpp"
#include "join/protocol.hpp"

namespace brolga::runtime {

namespace {

/// Slurm's commands take options from variables, and those of an enclosing job would apply.
Variables variables_outside_jobs() {
    Variables variables = current_variables();
    std::erase_if(variables,
                  [](const auto& entry) { return edf::steers_slurm_commands(entry.first); });
    variables["PATH"] = fmt::format("{}:{}", value_or(variables, "PATH"), system_path);
    return variables;
}

/// squeue's lines about the user's jobs, or about those that `job` names, split into fields.
struct Queue {
    std::vector<std::vector<std::string>> rows;
    Output output;
};

Queue ask_squeue(const std::string& job, const std::string& states, const std::string& format) {
    Command squeue{
        .argv = {"squeue", "--me", "--noheader", "--states=" + states, "--format=" + format},
        .env = variables_outside_jobs()};
    if (!job.empty()) {
        squeue.argv.push_back("--jobs=" + job);
    }
    Queue queue{.output = run(squeue, Deadline::after(slurm_timeout))};
    for (const std::string& line : split(queue.output.out, '\n')) {
        queue.rows.push_back(split(line, ' '));
    }
    return queue;
}

}  // namespace

Command helper_step(const RunningJob& job, const std::vector<std::string>& srun_options,
                    const std::vector<std::string>& arguments) {
    // srun reaches a heterogeneous job's components only through the first.
    const std::vector<std::string> component = split(job.name, '+');
    const bool is_component = component.size() == 2;
    Command command{
        .argv = {"srun", "--jobid=" + (is_component ? component[0] : std::to_string(job.id)),
                 "--overlap", "--mpi=none", "--cpu-bind=none", "--chdir=/", "--quiet"},
        .env = variables_outside_jobs()};
    if (is_component) {
        command.argv.push_back("--het-group=" + component[1]);
    }
    command.argv.insert(command.argv.end(), srun_options.begin(), srun_options.end());
    command.argv.push_back(installed_path(join::helper_program));
    command.argv.insert(command.argv.end(), arguments.begin(), arguments.end());
    return command;
}

uint32_t parse_job_id(const std::string& text) {
    const auto job = parse_number<uint32_t>(text);
    if (!job || *job == 0) {
        throw UsageError(quote(text) + " is not a job id", "\"brolga ps\" lists yours");
    }
    return *job;
}

bool is_composite_job_id(const std::string& text) {
    const size_t mark = text.find_first_of("_+");
    return mark != std::string::npos && parse_number<uint32_t>(text.substr(0, mark)) &&
           parse_number<uint32_t>(text.substr(mark + 1));
}

uint32_t find_job(const std::string& text) {
    if (!is_composite_job_id(text)) {
        return parse_job_id(text);
    }
    const Queue queue = ask_squeue(text.substr(0, text.find_first_of("_+")), "all", "%i %A");
    for (const std::vector<std::string>& fields : queue.rows) {
        if (fields.at(0) == text) {
            return parse_job_id(fields.at(1));
        }
    }
    throw Error("you have no running job " + text, std::string(trim(queue.output.err)));
}

std::optional<bool> job_goes_on(uint32_t job) {
    const std::string id = std::to_string(job);
    try {
        const Queue queue = ask_squeue(id, "all", "%A %T");
        for (const std::vector<std::string>& fields : queue.rows) {
            if (fields.at(0) == id) {
                constexpr std::array<std::string_view, 6> alive{
                    "RUNNING", "SUSPENDED", "STOPPED", "SIGNALING", "RESIZING", "CONFIGURING"};
                return std::count(alive.begin(), alive.end(), fields.at(1)) > 0;
            }
        }
        return queue.output.status == 0 ? std::optional(false) : std::nullopt;
    } catch (const Error&) {
        return std::nullopt;
    }
}

void cancel_step(uint32_t job, uint32_t step) {
    const std::string name =
        step == join::batch_step ? std::to_string(job) : fmt::format("{}.{}", job, step);
    run({.argv = {"scancel", name}, .env = variables_outside_jobs()},
        Deadline::after(slurm_timeout));
}

RunningJobs own_running_jobs(uint32_t only) {
    const auto [rows, output] =
        ask_squeue(only != 0 ? std::to_string(only) : "", "RUNNING", "%A %D %i");
    RunningJobs jobs;
    for (const std::vector<std::string>& fields : rows) {
        // Slurm also lists the other elements of an array, and components of a heterogeneous job.
        if (const uint32_t job = parse_job_id(fields.at(0)); only == 0 || job == only) {
            jobs[job] = {job, parse_number<unsigned>(fields.at(1)).value_or(1), fields.at(2)};
        }
    }
    if (only != 0 && jobs.empty()) {
        throw Error(fmt::format("you have no running job {}", only), std::string(trim(output.err)));
    }
    if (output.status != 0) {
        throw Error(fmt::format("cannot list your jobs: {}", trim(output.err)));
    }
    return jobs;
}

std::vector<std::string> on_every_node(unsigned nodes, const std::string& step_name) {
    // On Slingshot, a step on several nodes would take one of each node's few VNIs from the job's
    // own steps. Other networks ignore the option.
    return {fmt::format("--nodes={}", nodes),
            fmt::format("--ntasks={}", nodes),
            "--ntasks-per-node=1",
            "--whole",
            "--network=no_vni",
            "--job-name=" + step_name};
}

}  // namespace brolga::runtime
