#include "runtime/keeper/pod/sidecars.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <csignal>

namespace brolga::runtime {

using namespace std::chrono_literals;
using std::chrono::milliseconds;
using std::chrono::seconds;

namespace {

constexpr seconds longest_restart_delay = 5min;

milliseconds rounded(Deadline::Clock::duration time) {
    return std::chrono::ceil<milliseconds>(time);
}

/// Not the work of the signals with which Slurm ends a step.
bool is_own_failure(int status) {
    return status != 0 && status != 128 + SIGTERM && status != 128 + SIGKILL &&
           status != 128 + SIGINT;
}

}  // namespace

std::vector<int> Sidecars::with_sidecars(std::vector<int> fds) const {
    for (const Watched& watched : watched_) {
        fds.push_back(watched.sidecar->fd());
    }
    return fds;
}

bool Sidecars::wait_for(int fd, Deadline deadline) {
    while (const auto event = wait_readable(with_sidecars({fd}), deadline)) {
        if (*event == 0) {
            return true;
        }
        Watched& watched = watched_[*event - 1];
        note_end(watched);
        if (watched.status != 0) {
            throw watched.sidecar->failure(
                fmt::format("ended with status {} before the tasks could start", watched.status));
        }
    }
    return false;
}

void Sidecars::await_probe(Companion& sidecar, const pod::Probe& probe) {
    const seconds period(probe.period);
    const seconds limit =
        probe.failure_threshold > 0
            ? std::min<seconds>(period * probe.failure_threshold, input_.site.timeouts.import)
            : input_.site.timeouts.start;
    const seconds initial_delay(probe.initial_delay);
    // Our own limit comes first, as only we can show the sidecar's output.
    input_.supervisor.begin("probing " + sidecar.title(),
                            initial_delay + limit + period + seconds(probe.timeout) + 10s);
    const auto is_it = [&](const Watched& watched) { return watched.sidecar == &sidecar; };
    // The time that earlier probes and init containers took does not count against this one.
    const Clock::time_point first =
        std::max(Clock::now(),
                 std::find_if(watched_.begin(), watched_.end(), is_it)->started + initial_delay);

    milliseconds pause = rounded(first - Clock::now());
    for (int successes = 0; successes < probe.success_threshold;) {
        wait_for(-1, Deadline::after(pause));
        if (sidecar.fd() < 0) {
            throw sidecar.failure("ended before its probe passed",
                                  "a sidecar's command must stay in the foreground");
        }
        std::optional<std::string> problem;
        try {
            problem = sidecar.try_probe(probe);
        } catch (const Error& error) {
            throw sidecar.failure(fmt::format("cannot be probed: {}", error.what()), error.hint());
        }
        const milliseconds waited = rounded(Clock::now() - first);
        if (problem && waited >= limit) {
            throw sidecar.failure(fmt::format("did not pass the probe on line {} within {} s: {}",
                                              probe.origin.line, limit.count(), *problem),
                                  "a startupProbe allows failureThreshold times periodSeconds");
        }
        successes = problem ? 0 : successes + 1;
        // The whole allocation is waiting, so a period is only the longest pause.
        pause = problem ? std::clamp<milliseconds>(waited / 8, 2ms, period) : period;
    }
}

void Sidecars::note_end(Watched& watched) {
    watched.status = watched.sidecar->reap();
    put_off(watched);
}

void Sidecars::put_off(Watched& watched) {
    const bool ran_long = Clock::now() - watched.started > 2 * longest_restart_delay;
    // Never at once: when Slurm ends a step, the sidecars get its signal too.
    watched.delay =
        ran_long ? 1s : std::clamp(watched.delay * 2, seconds(1), longest_restart_delay);
    watched.due = Clock::now() + watched.delay;
}

void Sidecars::tell(int messages, std::string_view news) const {
    const std::string line =
        fmt::format("brolga: {}: {}\n", join::node_name(input_.step.variables), news);
    [[maybe_unused]] const ssize_t told = write(messages, line.data(), line.size());
}

void Sidecars::tell_failure(const Watched& watched, int messages, bool again) const {
    tell(messages,
         fmt::format("{} ended with status {}{}; see \"brolga logs\"", watched.sidecar->title(),
                     watched.status, again ? ", and is restarted" : ""));
}

void Sidecars::deal_with_end(Watched& watched, int messages) const {
    using Restart = pod::Pod::Restart;
    Companion& sidecar = *watched.sidecar;
    const bool again = sidecar.member.role == pod::Member::Role::native_sidecar ||
                       pod_.restart == Restart::always ||
                       (pod_.restart == Restart::on_failure && watched.status != 0);
    if (watched.status != 0) {
        tell_failure(watched, messages, again);
    }
    watched.due = Clock::time_point::max();
    if (!again) {
        return;
    }
    watched.started = Clock::now();
    try {
        sidecar.restart();
    } catch (const Error& error) {
        tell(messages, error.what());
        put_off(watched);
    }
}

size_t Sidecars::tend(const std::vector<int>& fds, int messages,
                      const std::function<void()>& hourly) {
    for (Clock::time_point next_hour = Clock::now() + 1h;;) {
        Clock::time_point next = next_hour;
        for (const Watched& watched : watched_) {
            next = std::min(next, watched.due);
        }
        const auto event =
            wait_readable(with_sidecars(fds), Deadline::after(rounded(next - Clock::now())));
        if (event && *event < fds.size()) {
            // The tasks may have ended because of a failure that has not been told yet.
            for (const Watched& watched : watched_) {
                if (watched.due != Clock::time_point::max() && is_own_failure(watched.status)) {
                    tell_failure(watched, messages, false);
                }
            }
            return *event;
        }
        if (event) {
            note_end(watched_[*event - fds.size()]);
        }
        for (Watched& watched : watched_) {
            if (watched.due <= Clock::now()) {
                deal_with_end(watched, messages);
            }
        }
        if (!event && next == next_hour) {
            hourly();
            next_hour = Clock::now() + 1h;
        }
    }
}

void Sidecars::stop(Deadline deadline) {
    for (const Watched& watched : watched_) {
        if (watched.sidecar->member.role == pod::Member::Role::sidecar) {
            watched.sidecar->terminate();
        }
    }
    for (auto watched = watched_.rbegin(); watched != watched_.rend(); ++watched) {
        const Companion& sidecar = *watched->sidecar;
        if (sidecar.member.role == pod::Member::Role::native_sidecar) {
            sidecar.terminate();
        }
        if (sidecar.fd() >= 0) {
            wait_readable({sidecar.fd()}, deadline);
        }
    }
}

}  // namespace brolga::runtime
