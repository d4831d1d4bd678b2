#include "plugin/node.hpp"

#include <grp.h>
#include <unistd.h>

#include <array>
#include <climits>
#include <cstring>

#include "base/error.hpp"
#include "base/layout.hpp"
#include "base/process.hpp"
#include "plugin/client.hpp"
#include "plugin/registration.hpp"
#include "plugin/step_state.hpp"

namespace brolga::plugin::node {

namespace {

using namespace std::chrono_literals;

/// Well under Slurm's UnkillableStepTimeout, which drains the node.
constexpr auto stop_limit = 20s;
/// Saving takes as long as the image is large. A cancellation kills the helper and ends the wait.
constexpr auto save_limit = 2h;

void remove_guard(spank_t spank) {
    int argc = 0;
    char** argv = nullptr;
    if (spank_get_item(spank, S_JOB_ARGV, &argc, &argv) == ESPANK_SUCCESS && argc > 0 &&
        argv[0] != nullptr && std::string_view(argv[0]).starts_with(client::guard_prefix)) {
        const char* command = argv[0] + client::guard_prefix.size();
        std::memmove(argv[0], command, std::strlen(command) + 1);
    }
}

struct User {
    uid_t uid = 0;
    gid_t gid = 0;
    gid_t* groups = nullptr;
    int group_count = 0;
};

void become(const User& user) {
    if (setgroups(user.group_count, user.groups) != 0 ||
        setresgid(user.gid, user.gid, user.gid) != 0 ||
        setresuid(user.uid, user.uid, user.uid) != 0) {
        _exit(1);
    }
}

/// For a child that has become the user.
void copy_save_path(spank_t spank, int file) {
    std::array<char, PATH_MAX> path{};
    if (spank_getenv(spank, join::save_variable, path.data(), path.size()) == ESPANK_SUCCESS) {
        [[maybe_unused]] const ssize_t written =
            pwrite(file, path.data(), std::strlen(path.data()), 0);
    }
}

}  // namespace

void prepare(spank_t spank) noexcept {
    StepState& step = step_state();
    try {
        const bool has_options = !take_options().empty();
        uint32_t id = 0;
        spank_get_item(spank, S_JOB_STEPID, &id);
        const bool is_marked = id == join::batch_step && has_variable(spank, client::batch_marker);
        step.wants_container =
            id != join::extern_step &&
            (has_options || is_marked || has_variable(spank, join::request_variable));
        if (!step.wants_container) {
            return;
        }
        remove_guard(spank);
        spank_get_item(spank, S_JOB_LOCAL_TASK_COUNT, &step.tasks);
        step.saves = has_variable(spank, join::save_variable);
        step.lifeline = std::make_unique<join::Lifeline>(step.saves);
        step.rendezvous = std::make_unique<join::Rendezvous>();
    } catch (const std::exception& error) {
        step.wants_container = true;
        slurm_error("brolga: %s", error.what());
    }
}

void task_ended() {
    StepState& step = step_state();
    if (!step.lifeline || ++step.tasks_ended < step.tasks) {
        return;
    }
    step.lifeline->stop_helper(Deadline::after(step.saves ? save_limit : stop_limit),
                               Deadline::after(save_limit));
    if (step.saves && step.lifeline->helper_was_cut_short()) {
        slurm_error(
            "brolga: the step was killed, which may have cut its save short; a file ending in "
            "\".changes\" beside the image holds what was kept, for \"brolga restore\"");
    }
}

void finish(spank_t spank, const Settings& settings) {
    const StepState& step = step_state();
    // A helper that was killed may have left a writable layer on a local disk, or part of an image,
    // and only the user may delete those.
    User user;
    if (!step.lifeline || !step.lifeline->helper_was_cut_short() ||
        spank_get_item(spank, S_JOB_UID, &user.uid) != ESPANK_SUCCESS ||
        spank_get_item(spank, S_JOB_GID, &user.gid) != ESPANK_SUCCESS) {
        return;
    }
    spank_get_item(spank, S_JOB_SUPPLEMENTARY_GIDS, &user.groups, &user.group_count);
    uint32_t job = 0;
    uint32_t id = 0;
    spank_get_item(spank, S_JOB_ID, &job);
    spank_get_item(spank, S_JOB_STEPID, &id);
    const Fd save_path = make_memory_file();
    spawn({.argv = {installed_path(join::helper_program), "sweep", settings.site_directory,
                    std::to_string(job), std::to_string(id)},
           .fds = {{0, save_path.get()}},
           .directory = "/",
           .prepare =
               [&] {
                   // Slurm may be ending the job by now.
                   block_signals();
                   become(user);
                   copy_save_path(spank, save_path.get());
               }})
        .wait(Deadline::after(stop_limit));
}

}  // namespace brolga::plugin::node
