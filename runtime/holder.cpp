#include "runtime/holder.hpp"

#include <fmt/core.h>
#include <sys/signalfd.h>

#include <csignal>
#include <map>
#include <thread>

#include "base/error.hpp"
#include "base/layout.hpp"
#include "base/text.hpp"
#include "runtime/directory.hpp"
#include "runtime/jobs.hpp"
#include "runtime/supervisor.hpp"

namespace brolga::runtime {

namespace {

using namespace std::chrono_literals;

constexpr const char* task_label = "task";
constexpr const char* launcher_label = "launcher";

/// Empty if an older process has the role. Those who look for one also take the oldest.
Fd claim(uint32_t job, const char* label) {
    Fd listener = advertise(job, holder_kind, label);
    const Fd oldest = connect_to_own(job, holder_kind, label);
    return wire::peer_of(oldest.get()).pid == getpid() ? std::move(listener) : Fd();
}

class Holder {
public:
    Holder(uint32_t job, Fd listener) : job_(job), listener_(std::move(listener)) {}

    void run() {
        block_signals();
        // Slurm ends a job with SIGCONT and SIGTERM together. SIGTERM alone is a user's or a
        // --signal warning, after which the job goes on.
        const Fd resumed = catch_signals({SIGCONT});
        const Fd terminated = catch_signals({SIGTERM});
        for (Deadline just_resumed = Deadline::after(0s);;) {
            const auto event = wait_readable({resumed.get(), terminated.get(), listener_.get()},
                                             Deadline::never());
            if (event == 2) {
                answer(wire::accept_own(listener_.get()));
                continue;
            }
            signalfd_siginfo caught{};
            if (read((event == 0 ? resumed : terminated).get(), &caught, sizeof caught) < 0 ||
                (event == 1 && !just_resumed.passed())) {
                break;
            }
            just_resumed = Deadline::after(event == 0 ? 5s : 0s);
        }
        // The job is ending, but its steps may use their grace time, and need their files for it.
        for (const Fd& visitor : visitors_) {
            wait_readable({visitor.get()}, Deadline::after(visitor ? 24h : 0h));
        }
        shutdown(lifeline_.ours.get(), SHUT_WR);
        for (auto& [name, supervisor] : supervisors_) {
            supervisor.wait(Deadline::after(20s));
        }
    }

private:
    void answer(Fd connection) {
        const auto message =
            connection ? wire::receive(connection.get(), Deadline::after(5s)) : std::nullopt;
        if (!message || message->words.size() != 2 || message->fds.size() != 1) {
            return;
        }
        std::erase_if(visitors_, [](const Fd& visitor) {
            return !visitor || wait_readable({visitor.get()}, Deadline::after(0s));
        });
        visitors_.push_back(open_process(wire::peer_of(connection.get()).pid));

        const std::string& name = message->words[0];
        Process& supervisor = supervisors_[name];
        if (message->words[1].empty() ||
            (supervisor.pid() > 0 && !supervisor.wait(Deadline::after(0s)))) {
            wire::send(connection.get(), {"look"});
            return;
        }
        Fd listener = advertise(job_, named_kind, name);
        wire::send(connection.get(), {"starting"});
        supervisor = fork_process([&] {
            listener_.reset();
            lifeline_.ours.reset();
            dup2(message->fds[0].get(), STDERR_FILENO);
            close(message->fds[0].get());
            supervise({.step = join::decode_step(join::unpack_words(message->words[1])),
                       .asker = std::move(connection),
                       .lifeline = std::move(lifeline_.theirs),
                       .listener = std::move(listener),
                       .held = true});
            return 0;
        });
    }

    uint32_t job_;
    Fd listener_;
    join::SocketPair lifeline_ = join::make_socket_pair();
    std::map<std::string, Process> supervisors_;
    /// The keepers of the steps that are using the containers.
    std::vector<Fd> visitors_;
};

/// The holder step is launched beside ours, and nothing can signal its arrival.
Fd wait_for_holder(uint32_t job) {
    for (auto pause = 2ms;; pause = std::min(pause * 2, 100ms)) {
        if (Fd connection = connect_to_own(job, holder_kind, task_label)) {
            return connection;
        }
        std::this_thread::sleep_for(pause);
    }
}

}  // namespace

int launch_holder(uint32_t job) {
    const Fd role = claim(job, launcher_label);
    if (!role) {
        return 0;
    }
    Command command = helper_step(job, on_every_node(own_running_jobs(job).at(job), "brolga-hold"),
                                  {"hold", std::to_string(job)});
    command.die_with_parent = true;
    Process srun = spawn(command);
    while (wait_readable({srun.fd(), role.get()}, Deadline::never()) == 1) {
        wire::accept_own(role.get());
    }
    return srun.wait(Deadline::never()).value_or(1);
}

void spawn_holder_launcher(uint32_t job, const Variables& variables) {
    spawn_detached(
        {.argv = {installed_path(join::helper_program), "start-holder", std::to_string(job)},
         .env = variables});
}

int hold(uint32_t job) {
    if (Fd listener = claim(job, task_label)) {
        Holder(job, std::move(listener)).run();
    }
    return 0;
}

Container find_named_container(const Assignment& assignment, const std::string& name,
                               bool may_start) {
    const join::Step& step = assignment.step;
    const edf::Site::Timeouts& timeouts = assignment.site.timeouts;
    assignment.report_phase("waiting for srun to start the job's \"brolga-hold\" step",
                            timeouts.start);
    Fd connection =
        may_start ? wait_for_holder(step.job) : connect_to_own(step.job, holder_kind, task_label);
    if (connection) {
        wire::send(connection.get(), {name, may_start ? wire::pack(join::encode(step)) : ""},
                   {STDERR_FILENO});
        const auto answer = wire::receive(connection.get(), Deadline::never());
        if (!answer || answer->words[0] != "starting") {
            connection = connect_to_own(step.job, named_kind, name);
        }
    }
    if (!connection) {
        throw Error(fmt::format("the job has no container named {} on this node", quote(name)),
                    "the first step to use a name on a node must also give an image");
    }
    // Its own supervisor keeps the time-outs, and tells us of a failure.
    assignment.report_phase("waiting for the named container",
                            timeouts.import + 4 * timeouts.start);
    auto container = read_description(connection.get(), Deadline::never());
    if (!container) {
        throw Error(fmt::format("the container named {} has stopped", quote(name)));
    }
    return std::move(*container);
}

}  // namespace brolga::runtime
