#include "ctl/apptainer/pid_namespace.hpp"

#include <sched.h>
#include <sys/mount.h>
#include <sys/prctl.h>

#include <csignal>

#include "base/error.hpp"
#include "base/log.hpp"
#include "runtime/command/foreground.hpp"

namespace brolga::ctl::apptainer {

namespace {

bool mount_proc() {
    return mount("proc", "/proc", "proc", MS_NOSUID | MS_NODEV | MS_NOEXEC, nullptr) == 0;
}

/// The kernel refuses a new /proc where the host has covered a part of its own. A process cannot
/// take back a PID namespace, so another one tries.
bool can_have_own_pids() {
    const auto succeeds = [](const std::function<bool()>& attempt) {
        return fork_process([&] { return attempt() ? 0 : 1; }).wait(Deadline::never()) == 0;
    };
    return succeeds(
        [&] { return unshare(CLONE_NEWPID | CLONE_NEWNS) == 0 && succeeds(mount_proc); });
}

/// Process 1 only collects orphans. The command is process 2, and so gets signals as usual.
int be_init() {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    std::signal(SIGCHLD, SIG_IGN);
    block_signals();
    return pause();
}

}  // namespace

int execute_with_own_pids(const std::vector<std::string>& command, const Variables& variables) {
    if (!can_have_own_pids()) {
        // Engines ask for it so that no process outlives the task, and none does.
        log::warn("this node does not allow --pid, so the command can see the host's processes");
        return execute(command, variables);
    }
    // This process holds the container's lifeline too.
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (unshare(CLONE_NEWPID | CLONE_NEWNS) != 0) {
        throw SystemError("cannot make the namespaces for --pid");
    }
    const Process init = fork_process(be_init);
    Process task = fork_process([&] {
        if (!mount_proc()) {
            throw SystemError("cannot mount /proc for --pid");
        }
        return execute(command, variables);
    });
    return runtime::wait_in_foreground(task);
}

}  // namespace brolga::ctl::apptainer
