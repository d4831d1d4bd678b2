#include "runtime/bytecode/schedule.hpp"

#include <fmt/core.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/timerfd.h>

#include <csignal>

#include "base/log.hpp"
#include "runtime/bytecode/harvest.hpp"

namespace brolga::runtime {

using namespace std::chrono_literals;

void BytecodeSchedule::begin(const Container& container, pid_t entrance) {
    cache_ = entrance != 0 ? noted_bytecode_cache(container) : std::nullopt;
    if (cache_ && entrance != container.anchor) {
        // The named container's own supervisor harvests for all of its steps.
        note_covered_sources(container, entrance);
        cache_.reset();
    }
    if (cache_) {
        container_ = container;
        timer_.reset(timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC));
        set_timer();
    }
}

void BytecodeSchedule::set_timer() {
    const itimerspec next{.it_value = {.tv_sec = pause_.count()}};
    timerfd_settime(timer_.get(), 0, &next, nullptr);
    pause_ = std::min<std::chrono::seconds>(3 * pause_, 1h);
}

void BytecodeSchedule::harvest_meanwhile() {
    if (cache_) {
        set_timer();
        if (worker_.pid() <= 0 || worker_.wait(Deadline::after({}))) {
            start_worker();
        }
    }
}

void BytecodeSchedule::finish() {
    const Deadline deadline = Deadline::after(4s);
    if (cache_ && (worker_.pid() <= 0 || worker_.wait(deadline))) {
        start_worker();
        worker_.wait(deadline);
    }
    worker_.stop();
}

void BytecodeSchedule::start_worker() try {
    if (!may_have_new_bytecode(container_)) {
        return;
    }
    worker_ = fork_process([&] {
        // slurmstepd waits for the lifeline to close.
        syscall(SYS_close_range, STDERR_FILENO + 1, ~0U, 0);
        log::set_verbose(cache_->is_verbose);
        try {
            prctl(PR_SET_PDEATHSIG, SIGKILL);
            const auto start = std::chrono::steady_clock::now();
            if (const size_t count = harvest_bytecode(container_, *cache_); count > 0) {
                log::debug(fmt::format("bytecode: added {} modules to {} in {} ms", count,
                                       cache_->path,
                                       (std::chrono::steady_clock::now() - start) / 1ms));
            }
        } catch (const std::exception& error) {
            log::debug(fmt::format("bytecode: nothing was added, as {}", error.what()));
        }
        return 0;
    });
} catch (const Error& error) {
    // The job may be allowed no more processes.
    log::debug(error.what());
}

}  // namespace brolga::runtime
