// brolga-helper: all that the plugin has done as the user. It is not for people to run.

#include <fcntl.h>
#include <fmt/core.h>

#include <climits>

#include "base/error.hpp"
#include "base/text.hpp"
#include "edf/slurm_variables.hpp"
#include "join/save_target.hpp"
#include "runtime/command/foreground.hpp"
#include "runtime/common/image_options.hpp"
#include "runtime/holder/holder.hpp"
#include "runtime/holder/shelf.hpp"
#include "runtime/jobs/running_containers.hpp"
#include "runtime/keeper/mounts/server_assignment.hpp"
#include "runtime/results/output_file.hpp"
#include "runtime/results/save.hpp"
#include "runtime/results/to_store.hpp"
#include "runtime/setup/run_setup.hpp"
#include "runtime/submit/submission.hpp"
#include "runtime/supervisor/layer_directory.hpp"
#include "runtime/supervisor/slurm_step.hpp"

namespace brolga::runtime {
namespace {

using Words = std::vector<std::string>;

Fd inherited(int fd) {
    if (fcntl(fd, F_SETFD, FD_CLOEXEC) != 0) {
        throw UsageError("brolga-helper is run by Brolga's Slurm plugin", "see \"brolga --help\"");
    }
    return Fd(fd);
}

/// Sends back what `work` makes of one question, or its failure.
template <typename Question, typename Work>
int answer(const Work& work) {
    const Fd asker = inherited(join::question_fd);
    const auto question = wire::receive(asker.get(), Deadline::after(std::chrono::minutes(1)));
    if (!question) {
        return 1;
    }
    try {
        wire::send(asker.get(), join::encode(work(join::decode<Question>(question->words))));
    } catch (const std::exception& error) {
        wire::send(asker.get(), join::failure(error));
    }
    return 0;
}

int attach(const Container& container, const Words& command) {
    Variables variables = container.variables;
    // The command is no rank of the step's MPI job, and has a terminal of its own.
    std::erase_if(variables, [](const auto& entry) { return edf::is_rank_variable(entry.first); });
    variables["TERM"] = value_or(current_variables(), "TERM", "dumb");
    return execute_inside(container, variables, command);
}

uint32_t step_number(const std::string& text) {
    return parse_number<uint32_t>(text).value_or(0);
}

void save(const Container& container, uint32_t job, const std::string& path,
          const std::string& writer) {
    // If the job is ending, its grace is better spent on the save.
    block_signals();
    join::Step step{.job = job};
    const Variables own = current_variables();
    step.step = step_number(value_or(own, "SLURM_STEP_ID"));
    for (const char* name : {"SLURMD_NODENAME", "SLURM_RESTART_COUNT", "HOME"}) {
        step.variables[name] = value_or(own, name);
    }
    Save(container, step, path, writer).finish(true);
}

void save_as_name(const Container& container, const std::string& job, const std::string& name) {
    block_signals();
    const Variables own = current_variables();
    const parallax::Options options =
        image_options(edf::load_site(edf::default_site_directory(own)), own);
    const auto saved =
        store_changes(container, {.origin = "save:job " + job, .names = {name}}, options, own);
    fmt::print("{} {}\n", name, saved.image.digest);
}

/// After a step whose helper was killed. The path of its save, if any, comes on stdin.
void sweep(const std::string& site_directory, uint32_t job, uint32_t step) {
    if (const std::string path = read_all(STDIN_FILENO, PATH_MAX, "a path"); !path.empty()) {
        sweep_partial_files(path, save_label(job, step));
    }
    sweep_layers(inbox_parent);
    sweep_layers(edf::load_site(site_directory).runtime.writable_dir);
}

/// The verbs that take a job, the kind and label of a container, and marked arguments.
int act_on_container(const Words& words) {
    const Container container =
        local_container(parse_job_id(words.at(1)), words.at(2), words.at(3));
    Words arguments;
    for (auto word = words.begin() + 4; word != words.end(); ++word) {
        arguments.push_back(word->substr(1));
    }
    if (words[0] == "attach") {
        return attach(container, arguments);
    }
    if (words[0] == "tag") {
        save_as_name(container, words[1], arguments.at(0));
    } else {
        save(container, parse_job_id(words[1]), arguments.at(0), arguments.at(1));
    }
    return 0;
}

int dispatch(const Words& words) {
    const std::string verb = words.empty() ? "" : words[0];
    if (verb == "submit") {
        return answer<join::Submit>([](const join::Submit& question) {
            return submit({question, edf::current_context()});
        });
    }
    if (verb == "setup") {
        return answer<SetupWanted>(run_setup);
    }
    if (verb == "step") {
        supervise_step(inherited(join::question_fd), inherited(join::lifeline_fd),
                       words.size() > 1 ? inherited(join::saver_fd) : Fd());
    } else if (verb == "sweep") {
        sweep(words.at(1), parse_job_id(words.at(2)), step_number(words.at(3)));
    } else if (verb == "replace") {
        join::image_to_replace(words.at(1));
        replace_image(words.at(1), words.at(2));
    } else if (verb == "list") {
        print_local_containers(parse_job_id(words.at(1)));
    } else if (verb == "start-holder") {
        return launch_holder(parse_job_id(words.at(1)));
    } else if (verb == "start-shelf") {
        return launch_shelf(parse_job_id(words.at(1)), step_number(words.at(2)),
                            parse_number<pid_t>(words.at(3)).value_or(0), words.at(4));
    } else if (verb == "shelf") {
        return keep_shelf(parse_job_id(words.at(1)));
    } else if (verb == "hold") {
        return hold(parse_job_id(words.at(1)), {words.begin() + 2, words.end()});
    } else if (verb == "attach" || verb == "save" || verb == "tag") {
        return act_on_container(words);
    } else {
        throw UsageError("brolga-helper is run by Brolga's Slurm plugin", "see \"brolga --help\"");
    }
    return 0;
}

}  // namespace
}  // namespace brolga::runtime

int main(int argc, char** argv) {
    return brolga::guarded_main([&] { return brolga::runtime::dispatch({argv + 1, argv + argc}); });
}
