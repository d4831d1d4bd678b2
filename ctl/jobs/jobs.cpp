// ps, attach and save: the subcommands that reach into running jobs.

#include <fmt/core.h>

#include <filesystem>

#include "base/atomic_file.hpp"
#include "base/error.hpp"
#include "ctl/command.hpp"
#include "ctl/json.hpp"
#include "ctl/table.hpp"
#include "join/save_target.hpp"
#include "parallax/pull/acquire.hpp"
#include "parallax/store/given_names.hpp"
#include "runtime/command/foreground.hpp"
#include "runtime/jobs/running_containers.hpp"
#include "runtime/results/output_file.hpp"

namespace brolga::ctl {
namespace {

bool as_json = false;
std::vector<std::string> job_ids;
std::string job_id;
std::string node;
std::string label;
std::string output;
std::string tag;
std::vector<std::string> command;

int list_containers() {
    runtime::RunningJobs jobs =
        job_ids.empty() ? runtime::own_running_jobs() : runtime::RunningJobs();
    for (const std::string& text : job_ids) {
        jobs.merge(runtime::own_running_jobs(runtime::find_job(text)));
    }
    auto list = Json::array();
    std::vector<std::vector<std::string>> rows{{"JOB", "NODE", "STEP", "NAME", "IMAGE"}};
    for (const auto& each : runtime::running_containers(jobs)) {
        list.push_back({{"job", each.job.id},
                        {"node", each.node},
                        {"step", text_or_null(each.step)},
                        {"name", text_or_null(each.name)},
                        {"image", text_or_null(each.image)},
                        {"digest", text_or_null(each.digest)}});
        rows.push_back({std::to_string(each.job.id), each.node, each.step.empty() ? "-" : each.step,
                        each.name.empty() ? "-" : each.name,
                        each.image.empty() ? "(starting)" : each.image});
    }
    if (as_json) {
        print_json(list);
    } else {
        print_table(rows);
    }
    return 0;
}

runtime::RunningContainer chosen() {
    return runtime::choose_container(runtime::find_job(job_id), node, label);
}

int attach() {
    const bool terminal = isatty(STDIN_FILENO) == 1 && isatty(STDOUT_FILENO) == 1;
    return runtime::execute_beside(chosen(), "attach", command, terminal);
}

int save() {
    if (output.empty() == tag.empty()) {
        throw UsageError("give either a file to write or --tag NAME", "see \"brolga save --help\"");
    }
    if (!tag.empty()) {
        parallax::checked_given_name(tag);
        return runtime::execute_beside(chosen(), "tag", {tag}, false);
    }
    const std::string path = std::filesystem::absolute(output);
    if (!path.ends_with('/')) {
        join::image_to_replace(path);
    }
    const runtime::RunningContainer container = chosen();
    const std::string writer = random_token();
    Process srun = fork_process([&] {
        return runtime::execute_beside(container, "save", {path, writer}, false);
    });
    const int status = runtime::wait_in_foreground(srun);
    // A step that was killed could not do this itself.
    runtime::sweep_partial_files(path, writer);
    return status;
}

const Argument job_argument{"JOBID", &job_id, "One of your running jobs", "", true};
const Argument node_option{"--node", &node, "The node, if not the first with a container", "NODE"};
const Argument name_option{"--name,--step", &label,
                           "The container's name or step, if not the oldest container", "NAME"};

const Registration ps_registration({
    .name = "ps",
    .group = "Jobs",
    .summary = "List the containers of your running jobs",
    .examples = {"brolga ps", "brolga ps --json 4711"},
    .arguments = {{"JOBID", &job_ids, "Only these jobs"}, {"--json", &as_json, "Print JSON"}},
    .run = list_containers,
});

const Registration attach_registration({
    .name = "attach",
    .group = "Jobs",
    .summary = "Open a shell, or run a command, in a running job's container",
    .examples = {"brolga attach 4711", "brolga attach 4711 --node node2 -- nvidia-smi"},
    .arguments = {job_argument, node_option, name_option},
    .rest = &command,
    .run = attach,
});

const Registration save_registration({
    .name = "save",
    .group = "Jobs",
    .summary = "Save a running job's container, with its changes, as a new image",
    .examples = {"brolga save 4711 --tag my-torch",
                 "brolga save --name build $SLURM_JOB_ID $SCRATCH/built.sqsh"},
    .arguments = {job_argument,
                  {"OUTPUT", &output, "The image file to write, on a shared filesystem"},
                  {"--tag", &tag, "Keep only the changes, as a stored image of this name", "NAME"},
                  node_option,
                  name_option},
    .run = save,
});

}  // namespace
}  // namespace brolga::ctl
