#include "plugin/node.hpp"

#include <grp.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstring>

#include "base/error.hpp"
#include "base/layout.hpp"
#include "base/process.hpp"
#include "plugin/client.hpp"
#include "plugin/options.hpp"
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

/// True if the helper has ended, or does so in time.
bool stop_helper(StepState& step, std::chrono::seconds limit) {
    if (!step.rendezvous || step.rendezvous->helper() == 0) {
        return true;
    }
    const Fd helper = open_process(step.rendezvous->helper());
    shutdown(step.lifeline.ours.get(), SHUT_WR);
    return !helper || wait_readable({helper.get()}, Deadline::after(limit));
}

void become(uid_t uid, gid_t gid) {
    if (setgroups(0, nullptr) != 0 || setresgid(gid, gid, gid) != 0 ||
        setresuid(uid, uid, uid) != 0) {
        _exit(1);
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
        spank_get_item(spank, S_JOB_LOCAL_TASK_COUNT, &step.tasks_left);
        step.saves = has_variable(spank, join::save_variable);
        step.lifeline = join::make_socket_pair();
        step.rendezvous = std::make_unique<join::Rendezvous>();
    } catch (const std::exception& error) {
        step.wants_container = true;
        slurm_error("brolga: %s", error.what());
    }
}

void task_ended(spank_t spank) {
    StepState& step = step_state();
    if (!step.wants_container || --step.tasks_left > 0) {
        return;
    }
    int status = 0;
    spank_get_item(spank, S_TASK_EXIT_STATUS, &status);
    stop_helper(step, step.saves && !WIFSIGNALED(status) ? save_limit : stop_limit);
}

void finish(spank_t spank, const Settings& settings) {
    StepState& step = step_state();
    if (!step.rendezvous || step.rendezvous->helper() == 0) {
        return;
    }
    // The helper's last act is to write one byte. If it was killed first, a writable layer may be
    // left on a local disk, and only the user may delete that.
    char done = 0;
    uid_t uid = 0;
    gid_t gid = 0;
    if (recv(step.lifeline.ours.get(), &done, 1, MSG_DONTWAIT) == 1 ||
        spank_get_item(spank, S_JOB_UID, &uid) != ESPANK_SUCCESS ||
        spank_get_item(spank, S_JOB_GID, &gid) != ESPANK_SUCCESS) {
        return;
    }
    spawn({.argv = {installed_path(join::helper_program), "sweep", settings.site_directory},
           .directory = "/",
           .prepare = [&] { become(uid, gid); }})
        .wait(Deadline::after(stop_limit));
}

}  // namespace brolga::plugin::node
