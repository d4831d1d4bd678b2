// brolga-helper: all that the plugin has done as the user. It is not for people to run.

#include <fcntl.h>

#include "base/error.hpp"
#include "edf/slurm_variables.hpp"
#include "runtime/holder.hpp"
#include "runtime/jobs.hpp"
#include "runtime/layer_directory.hpp"
#include "runtime/save.hpp"
#include "runtime/submission.hpp"
#include "runtime/supervisor.hpp"

namespace brolga::runtime {
namespace {

using Words = std::vector<std::string>;

Fd inherited(int fd) {
    if (fcntl(fd, F_SETFD, FD_CLOEXEC) != 0) {
        throw UsageError("brolga-helper is run by Brolga's Slurm plugin", "see \"brolga --help\"");
    }
    return Fd(fd);
}

int answer_submission(const Fd& plugin) {
    const auto question = wire::receive(plugin.get(), Deadline::after(std::chrono::minutes(1)));
    if (!question) {
        return 1;
    }
    try {
        const Words& words = question->words;
        join::expect(words, "submit", 4);
        const join::Changes changes = submit({.options = join::unpack_words(words[4]),
                                              .context = edf::current_context(),
                                              .site_directory = words[1],
                                              .is_job = words[2] == "job",
                                              .has_dependency = !words[3].empty()});
        wire::send(plugin.get(), {"variables", join::pack_changes(changes)});
    } catch (const std::exception& error) {
        wire::send(plugin.get(), join::failure(error));
    }
    return 0;
}

int attach(const Container& container, const Words& command) {
    Variables variables = container.variables;
    // The visitor is no rank of the step's MPI job, and has a terminal of its own.
    std::erase_if(variables, [](const auto& entry) { return edf::is_rank_variable(entry.first); });
    variables["TERM"] = value_or(current_variables(), "TERM", "dumb");
    return execute_inside({.pid = container.anchor, .directory = container.working_directory},
                          variables, command);
}

/// The verbs that take a job, the kind and label of a container, and marked arguments.
int visit(const Words& words) {
    const Container container =
        local_container(parse_job_id(words.at(1)), words.at(2), words.at(3));
    Words arguments;
    for (auto word = words.begin() + 4; word != words.end(); ++word) {
        arguments.push_back(word->substr(1));
    }
    if (words[0] == "attach") {
        return attach(container, arguments);
    }
    save_container(container, arguments.at(0));
    return 0;
}

int dispatch(const Words& words) {
    const std::string verb = words.empty() ? "" : words[0];
    if (verb == "submit") {
        return answer_submission(inherited(join::question_fd));
    }
    if (verb == "step") {
        supervise_step(inherited(join::question_fd), inherited(join::lifeline_fd));
    } else if (verb == "sweep") {
        sweep_layers(edf::load_site(words.at(1)).runtime.writable_dir);
    } else if (verb == "list") {
        print_local_containers(parse_job_id(words.at(1)));
    } else if (verb == "start-holder") {
        return launch_holder(parse_job_id(words.at(1)));
    } else if (verb == "hold") {
        return hold(parse_job_id(words.at(1)), {words.begin() + 2, words.end()});
    } else if (verb == "attach" || verb == "save") {
        return visit(words);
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
