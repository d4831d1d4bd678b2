#include "plugin/save_waiter.hpp"

#include <sys/prctl.h>
#include <sys/wait.h>

#include <csignal>
#include <filesystem>

#include "base/error.hpp"
#include "base/process.hpp"
#include "base/text.hpp"
#include "plugin/step_state.hpp"

namespace brolga::plugin::node {

namespace {

/// Slurm's other descriptors would have closed at the exec, or are the command's alone.
void keep_only_stderr_and(int kept) {
    std::vector<int> fds;
    for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
        fds.push_back(parse_number<int>(entry.path().filename().string()).value_or(-1));
    }
    for (const int fd : fds) {
        if (fd != STDERR_FILENO && fd != kept) {
            close(fd);
        }
    }
}

struct Outcome {
    /// As waitpid gives it.
    int status = 0;
    bool was_told_to_end = false;
};

Outcome pass_signals_until_end(pid_t command) {
    sigset_t all;
    sigfillset(&all);
    Outcome outcome;
    while (waitpid(command, &outcome.status, WNOHANG) == 0) {
        siginfo_t caught{};
        const int number = sigwaitinfo(&all, &caught);
        // A terminal signals the command itself, except that a hang-up is for the session's leader.
        if (number > 0 && number != SIGCHLD && caught.si_pid != command &&
            (caught.si_code != SI_KERNEL || number == SIGHUP)) {
            kill(command, number);
            outcome.was_told_to_end |= number == SIGTERM;
        }
    }
    return outcome;
}

void ask_for_save(int saver, bool step_failed) {
    wire::send(saver, join::encode(join::SaveNow{!step_failed}));
    const auto answer = wire::receive(saver, Deadline::never());
    if (!answer) {
        throw Error("the container was stopped before it had been saved whole");
    }
    join::decode<join::Saved>(answer->words);
}

[[noreturn]] void end_as(int status) {
    if (WIFSIGNALED(status)) {
        sigset_t fatal;
        sigemptyset(&fatal);
        sigaddset(&fatal, WTERMSIG(status));
        // Our core would replace the command's.
        prctl(PR_SET_DUMPABLE, 0);
        std::signal(WTERMSIG(status), SIG_DFL);
        sigprocmask(SIG_UNBLOCK, &fatal, nullptr);
        kill(getpid(), WTERMSIG(status));
    }
    _exit(WIFEXITED(status) ? WEXITSTATUS(status) : 1);
}

}  // namespace

void fork_save_waiter(spank_t spank, const std::string& node) {
    sigset_t commands_mask;
    sigprocmask(SIG_SETMASK, nullptr, &commands_mask);
    block_signals();
    const pid_t command = fork();
    if (command < 0) {
        throw SystemError("cannot start a process");
    }
    if (command == 0) {
        sigprocmask(SIG_SETMASK, &commands_mask, nullptr);
        spank_setenv(spank, "SLURM_TASK_PID", std::to_string(getpid()).c_str(), 1);
        return;
    }
    // Out of the command's process group, whose signals would otherwise reach it twice.
    setpgid(0, getpgid(getppid()));
    StepState& state = step_state();
    const int saver = state.lifeline->saver();
    keep_only_stderr_and(saver);
    const auto [status, was_told_to_end] = pass_signals_until_end(command);
    const join::Rendezvous::Ended ended =
        state.rendezvous->count_end(status != 0 || was_told_to_end);
    try {
        if (ended.tasks == state.tasks) {
            ask_for_save(saver, ended.any_failed);
        }
    } catch (const std::exception& error) {
        const std::string text = "brolga: " + node + ": " + describe(error);
        [[maybe_unused]] const ssize_t written = write(STDERR_FILENO, text.data(), text.size());
        if (status == 0) {
            _exit(1);
        }
    }
    end_as(status);
}

}  // namespace brolga::plugin::node
