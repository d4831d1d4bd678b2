#include "join/ending.hpp"

#include <fmt/core.h>

#include <csignal>
#include <cstring>

namespace brolga::join {

Error ended_by_signal(const std::string& subject, int signal) {
    const std::string cause = fmt::format("signal {} ({})", signal, strsignal(signal));
    switch (signal) {
    case SIGSEGV:
    case SIGBUS:
    case SIGILL:
    case SIGFPE:
    case SIGABRT:
    case SIGTRAP:
    case SIGSYS:
        return Error(fmt::format("{} crashed with {}", subject, cause),
                     "this is a fault in that program: report it to an admin");
    case SIGKILL:
        return Error(subject + " was killed",
                     "if the step ran out of memory, give it more with --mem");
    default:
        return Error(fmt::format("{} was ended by {}", subject, cause));
    }
}

Error unexpected_end(const std::string& subject, Process& process) {
    const auto status = process.wait(Deadline::after(std::chrono::seconds(2)));
    if (process.fatal_signal() != 0) {
        return ended_by_signal(subject, process.fatal_signal());
    }
    return Error(status ? fmt::format("{} ended early, with status {}", subject, *status)
                        : subject + " has stopped answering");
}

}  // namespace brolga::join
