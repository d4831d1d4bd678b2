#include "runtime/jobs/slurm_jobs.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "base/error.hpp"
#include "base/layout.hpp"
#include "base/log.hpp"
#include "base/text.hpp"
#include "edf/slurm_variables.hpp"
#include "runtime/jobs/discovery.hpp"

namespace brolga::runtime {

namespace {

using namespace std::chrono_literals;

constexpr auto slurm_timeout = 60s;
/// Marks our lines among whatever a site's task prolog prints.
constexpr std::string_view listing_mark = "brolga-container";
constexpr size_t jobs_at_once = 16;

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

struct Query {
    RunningJob job;
    Fd output;
    Process srun;
};

void collect(Query& query, Deadline deadline, std::vector<RunningContainer>& containers) {
    const auto status = query.srun.wait(deadline);
    const std::string text = read_tail(query.output.get(), 64 << 20);
    if (status != 0) {
        log::warn(fmt::format("cannot look into job {}: {}", query.job.name,
                              status ? trim(text) : "Slurm did not answer in time"));
    }
    for (const std::string& line : split(text, '\n')) {
        const std::vector<std::string> fields = split(line, '\t', true);
        if (fields.size() == 6 && fields[0] == listing_mark) {
            const bool named = fields[2] == named_kind;
            containers.push_back({query.job, fields[1], named ? "" : fields[3],
                                  named ? fields[3] : "", fields[4], fields[5]});
        }
    }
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

std::vector<RunningContainer> running_containers(const RunningJobs& jobs) {
    std::vector<RunningContainer> containers;
    for (auto next = jobs.begin(); next != jobs.end();) {
        std::vector<Query> queries;
        for (; next != jobs.end() && queries.size() < jobs_at_once; ++next) {
            const RunningJob& job = next->second;
            Fd output = make_memory_file();
            Command command = helper_step(job, on_every_node(job.nodes, "brolga-ps"),
                                          {"list", std::to_string(job.id)});
            command.fds = {{1, output.get()}, {2, output.get()}};
            Process srun = spawn(command);
            queries.push_back({job, std::move(output), std::move(srun)});
        }
        const Deadline deadline = Deadline::after(slurm_timeout);
        for (Query& query : queries) {
            collect(query, deadline, containers);
        }
    }
    std::stable_sort(containers.begin(), containers.end(), [](const auto& a, const auto& b) {
        return std::tie(a.job.id, a.node) < std::tie(b.job.id, b.node);
    });
    return containers;
}

RunningContainer choose_container(uint32_t job, const std::string& node, const std::string& label) {
    for (const RunningContainer& each : running_containers(own_running_jobs(job))) {
        if ((node.empty() || each.node == node) &&
            (label.empty() || each.name == label || each.step == label)) {
            return each;
        }
    }
    throw Error(fmt::format("job {} has no running container{}{}", job,
                            label.empty() ? "" : " " + quote(label),
                            node.empty() ? "" : " on " + quote(node)),
                "\"brolga ps\" lists your containers");
}

int execute_beside(const RunningContainer& container, const std::string& verb,
                   const std::vector<std::string>& arguments, bool terminal) {
    std::vector<std::string> options{"--nodes=1", "--ntasks=1", "--whole",
                                     "--nodelist=" + container.node, "--job-name=brolga-" + verb};
    if (terminal) {
        options.emplace_back("--pty");
    }
    std::vector<std::string> words{verb, std::to_string(container.job.id),
                                   container.name.empty() ? step_kind : named_kind,
                                   container.name + container.step};
    // Marked, as srun would take a lone ":" for the start of another component.
    for (const std::string& argument : arguments) {
        words.push_back("=" + argument);
    }
    const Command command = helper_step(container.job, options, words);
    return execute(command.argv, command.env);
}

void print_local_containers(uint32_t job) {
    const std::string node = join::node_name(current_variables());
    for (const Advert& advert : adverts(job)) {
        const Fd connection = advert.kind != holder_kind ? connect_to_own(advert) : Fd();
        if (!connection) {
            continue;
        }
        Container container;
        try {
            container = read_description(connection.get(), Deadline::after(1s)).value_or(container);
        } catch (const Error&) {
            continue;  // It has just failed to start.
        }
        std::string& image = container.image.name;
        std::replace_if(
            image.begin(), image.end(), [](unsigned char c) { return c < ' '; }, '?');
        fmt::print("{}\t{}\t{}\t{}\t{}\t{}\n", listing_mark, node, advert.kind, advert.label, image,
                   container.image.digest);
    }
}

Container local_container(uint32_t job, const std::string& kind, const std::string& label) {
    const Fd connection = connect_to_own(job, kind, label);
    auto container =
        connection ? read_description(connection.get(), Deadline::after(1h)) : std::nullopt;
    if (!container) {
        throw Error(fmt::format("the container {} of job {} has stopped", quote(label), job));
    }
    return std::move(*container);
}

}  // namespace brolga::runtime
