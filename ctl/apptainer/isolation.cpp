#include "ctl/apptainer/isolation.hpp"

#include <net/if.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/socket.h>

#include <csignal>

#include "base/error.hpp"
#include "base/log.hpp"
#include "runtime/command/foreground.hpp"

namespace brolga::ctl::apptainer {

namespace {

void make_namespaces(int kinds, const std::string& option) {
    if (unshare(kinds) != 0) {
        throw SystemError("cannot make the namespace for " + option, errno,
                          "the site may have set its limit in /proc/sys/user to 0");
    }
}

void bring_up_loopback() {
    const Fd control(socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0));
    ifreq request{.ifr_ifrn = {.ifrn_name = "lo"}, .ifr_ifru = {.ifru_flags = IFF_UP}};
    if (ioctl(control.get(), SIOCSIFFLAGS, &request) != 0) {
        throw SystemError("cannot bring up the loopback interface for --net");
    }
}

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

int execute_isolated(const CommandLine& line, const std::vector<std::string>& command,
                     const Variables& variables) {
    if (line.own_ipc) {
        make_namespaces(CLONE_NEWIPC, "--ipc");
    }
    if (line.no_network) {
        make_namespaces(CLONE_NEWNET, "--net");
        bring_up_loopback();
    }
    if (!line.own_pids) {
        return execute(command, variables);
    }
    if (!can_have_own_pids()) {
        // Engines ask for it so that no process outlives the task, and none does.
        log::warn("this node does not allow --pid, so the command can see the host's processes");
        return execute(command, variables);
    }
    // This process holds the container's lifeline too.
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    make_namespaces(CLONE_NEWPID | CLONE_NEWNS, "--pid");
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
