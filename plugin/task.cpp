// What each task does, as the user, between Slurm's set-up and its exec of the command.

#include <slurm/slurm.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <climits>

#include "base/error.hpp"
#include "base/layout.hpp"
#include "base/process.hpp"
#include "base/text.hpp"
#include "join/save_target.hpp"
#include "join/ticket.hpp"
#include "plugin/node.hpp"
#include "plugin/pyxis.hpp"
#include "plugin/save_waiter.hpp"
#include "plugin/script_launcher.hpp"
#include "plugin/step_state.hpp"

// slurmstepd's parsed slurm.conf. Weak, as not every program that loads the plugin exports it.
extern "C" __attribute__((weak)) slurm_conf_t slurm_conf;

namespace brolga::plugin::node {

namespace {

using namespace std::chrono_literals;

/// A last resort: the helper enforces the site's own, shorter time-outs.
constexpr auto start_limit = 24h;

Variables job_variables(spank_t spank) {
    char** entries = nullptr;
    if (spank_get_item(spank, S_JOB_ENV, &entries) != ESPANK_SUCCESS) {
        throw Error("Slurm did not give the job's variables");
    }
    return parse_variables(entries);
}

std::string own_request(uint32_t job, const Variables& variables) {
    std::string common = value_or(variables, join::request_variable);
    const auto first = variables.lower_bound(join::component_request_prefix);
    if (first == variables.end() || !first->first.starts_with(join::component_request_prefix)) {
        return common;
    }
    // srun uses the older name where it makes the allocation itself.
    for (const std::string_view prefix : {"SLURM_JOB_ID_HET_GROUP_", "SLURM_JOB_ID_PACK_GROUP_"}) {
        for (const auto& [name, value] : variables) {
            if (name.starts_with(prefix) && value == std::to_string(job)) {
                const std::string group = name.substr(prefix.size());
                return value_or(variables, join::component_request_prefix + group, common);
            }
        }
    }
    throw Error("cannot tell which component of the heterogeneous job this is",
                "give every component the same environment");
}

join::Step describe_step(spank_t spank, const Settings& settings) {
    join::Step step{.site_directory = settings.site_directory, .variables = job_variables(spank)};
    spank_get_item(spank, S_JOB_ID, &step.job);
    spank_get_item(spank, S_JOB_STEPID, &step.step);
    step.request = own_request(step.job, step.variables);

    int argc = 0;
    char** argv = nullptr;
    if (spank_get_item(spank, S_JOB_ARGV, &argc, &argv) == ESPANK_SUCCESS && argc > 0 &&
        argv[0] != nullptr) {
        step.command = argv[0];
        step.arguments.assign(argv, std::find(argv, argv + argc, nullptr));
    }
    std::array<char, PATH_MAX> directory{};
    step.directory = getcwd(directory.data(), directory.size()) != nullptr ? directory.data() : "/";
    if (&slurm_conf != nullptr) {
        step.task_prolog = slurm_conf.task_prolog != nullptr ? slurm_conf.task_prolog : "";
        step.temporary_directory = slurm_conf.tmp_fs != nullptr ? slurm_conf.tmp_fs : "";
    }
    return step;
}

bool saves_here(const join::Step& step) {
    return step_state().saves && join::saves_on_this_node(step.variables);
}

/// Starts the helper and waits for its ticket.
wire::Words lead(const join::Step& step, const Settings& settings) {
    if (step.request.empty()) {
        throw Error("the step asks for a container, but its request did not reach the node",
                    "sbatch's --export-file drops it: use --export, or name the environment on "
                    "srun inside the script");
    }
    check_access(settings, value_or(step.variables, "SLURM_JOB_PARTITION", "(unknown)"));
    // --export can set variables that the submitting command did not have.
    pyxis::refuse_second_container(step.variables, settings);
    join::SocketPair sockets = join::make_socket_pair();
    std::vector<Fd> ends = step_state().lifeline->take_helpers_ends();
    // The job's variables must not affect how it loads.
    Command helper{.argv = {installed_path(join::helper_program), "step"},
                   .fds = {{2, 2},
                           {join::question_fd, sockets.theirs.get()},
                           {join::lifeline_fd, ends[0].get()}},
                   .directory = "/"};
    if (saves_here(step)) {
        helper.argv.emplace_back("saving");
        helper.fds[join::saver_fd] = ends.at(1).get();
    }
    // A sibling, so that the user's program meets no child that it did not start, and Slurm finds
    // the helper under any proctrack plugin.
    spawn_sibling(helper);
    ends.clear();
    sockets.theirs.reset();
    wire::send(sockets.ours.get(), join::encode(step));
    auto answer = wire::receive(sockets.ours.get(), Deadline::after(start_limit));
    if (!answer) {
        throw Error("Brolga's helper was killed while it was starting the container",
                    "if the step ran out of memory, give it more with --mem");
    }
    return std::move(answer->words);
}

void change_variables(spank_t spank, const join::Changes& changes) {
    for (const std::string& name : changes.unset) {
        spank_unsetenv(spank, name.c_str());
    }
    for (const auto& [name, value] : changes.set) {
        if (spank_setenv(spank, name.c_str(), value.c_str(), 1) != ESPANK_SUCCESS) {
            throw Error("Slurm refused the variable " + quote(name), "its value may be too long");
        }
    }
}

void report(const std::exception& error, const std::string& node) {
    const auto& rendezvous = step_state().rendezvous;
    if (rendezvous && !rendezvous->first_to_report()) {
        return;
    }
    const std::string text = "brolga: " + node + ": " + describe(error);
    [[maybe_unused]] const ssize_t written = write(STDERR_FILENO, text.data(), text.size());
}

}  // namespace

bool enter(spank_t spank, const Settings& settings) noexcept {
    StepState& state = step_state();
    if (!state.wants_container && !pyxis::is_missed(spank)) {
        return true;
    }
    std::string node;
    try {
        if (state.lifeline) {
            state.lifeline->leave();
        }
        const join::Step step = describe_step(spank, settings);
        node = join::node_name(step.variables);
        if (step.request == join::host_request) {
            return true;
        }
        if (!state.wants_container) {
            throw Error("the job was submitted for Pyxis, which this node does not load",
                        "submit it again");
        }
        if (!state.rendezvous) {
            throw Error("slurmstepd could not prepare the container", "see slurmd's log");
        }
        const auto ticket = join::decode<join::Ticket>(state.rendezvous->answer(
            [&] { return lead(step, settings); }, Deadline::after(start_limit)));
        change_variables(spank, join::changes_for(ticket, step.variables));
        if (ticket.pid != 0) {
            if (saves_here(step)) {
                fork_save_waiter(spank, node);
            }
            replace_script_launcher();
        }
        join::enter(ticket);
        return true;
    } catch (const std::exception& error) {
        report(error, node);
        return false;
    }
}

}  // namespace brolga::plugin::node
