#include "runtime/supervisor/crash_report.hpp"

#include <unistd.h>

#include <csignal>

namespace brolga::runtime {

namespace {

std::function<void(int)> reporter;
pid_t reporting_process = 0;

void on_crash(int number, siginfo_t* info, void* /*context*/) {
    if (info->si_code <= 0 && info->si_pid != getpid()) {
        return;
    }
    std::signal(number, SIG_DFL);
    // A forked child's crash is for its parent to report. The reporter allocates, which may fail
    // in turn, but the process dies either way.
    if (getpid() == reporting_process) {
        reporter(number);
    }
    std::raise(number);
}

}  // namespace

void report_own_crash(std::function<void(int)> report) {
    reporter = std::move(report);
    reporting_process = getpid();
    struct sigaction action {};
    action.sa_sigaction = on_crash;
    action.sa_flags = SA_SIGINFO | SA_RESTART;
    for (const int number : {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT}) {
        sigaction(number, &action, nullptr);
        sigaddset(&action.sa_mask, number);
    }
    sigprocmask(SIG_UNBLOCK, &action.sa_mask, nullptr);
}

}  // namespace brolga::runtime
