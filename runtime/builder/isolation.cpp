#include "runtime/builder/isolation.hpp"

#include <sched.h>
#include <sys/mount.h>
#include <sys/prctl.h>

#include <csignal>

#include "base/error.hpp"
#include "base/process.hpp"
#include "parallax/common/errors.hpp"
#include "runtime/keeper/process/namespaces.hpp"

namespace brolga::runtime {

namespace {

using namespace std::chrono_literals;

/// Only a child enters a new PID namespace, so this process stands between. It ends that child when
/// `stop` closes, and outlives all processes in the namespace.
int watch_namespace(const std::function<void()>& body, int stop) {
    isolate();
    if (unshare(CLONE_NEWPID) != 0) {
        throw SystemError("cannot make a PID namespace", errno,
                          "an admin must raise the sysctl user.max_pid_namespaces");
    }
    Process first = fork_process([&] {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        if (mount("proc", "/proc", "proc", MS_NOSUID | MS_NODEV | MS_NOEXEC, nullptr) != 0) {
            throw SystemError("cannot mount /proc for the build", errno,
                              "a build cannot run inside a container that hides parts of /proc");
        }
        body();
        return 0;
    });
    wait_readable({first.fd(), stop}, Deadline::never());
    first.signal(SIGKILL);
    return first.wait(Deadline::never()).value_or(1);
}

}  // namespace

bool run_isolated(const std::function<void()>& body, const std::function<void()>& hourly) {
    Pipe stop = make_pipe();
    Process watcher = fork_process([&] {
        stop.write.reset();
        return watch_namespace(body, stop.read.get());
    });
    std::optional<int> status;
    Deadline hour = Deadline::after(1h);
    while (!(status = watcher.wait(Deadline::after(200ms))) && !parallax::interrupted) {
        if (hour.passed() && hourly) {
            hourly();
            hour = Deadline::after(1h);
        }
    }
    stop.write.reset();
    watcher.wait(Deadline::after(10s));
    parallax::throw_if_interrupted();
    if (status > 128) {
        throw Error("the build was killed by signal " + std::to_string(status.value_or(0) - 128),
                    "if it ran out of memory, build in a job that has more");
    }
    return status == 0;
}

}  // namespace brolga::runtime
