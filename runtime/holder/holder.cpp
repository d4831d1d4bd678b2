#include "runtime/holder/holder.hpp"

#include <fmt/core.h>
#include <sys/signalfd.h>

#include <csignal>
#include <map>
#include <set>

#include "base/error.hpp"
#include "base/text.hpp"
#include "runtime/jobs/discovery.hpp"
#include "runtime/jobs/holder_protocol.hpp"
#include "runtime/jobs/slurm_jobs.hpp"
#include "runtime/supervisor/supervisor.hpp"

namespace brolga::runtime {

namespace {

using namespace std::chrono_literals;
using State = HolderAnswer::State;

/// Each takes one of the job's step numbers.
constexpr int most_launches = 10;

/// Slurm's notice of pre-emption comes with the very signals that end a job, so only the controller
/// can tell them apart. If it does not answer, the containers stay until Slurm kills them.
bool job_has_ended(uint32_t job) {
    std::optional<bool> goes_on;
    // The signal that we are asking about can catch squeue too.
    for (int attempt = 0; attempt < 3 && !goes_on; ++attempt) {
        goes_on = job_goes_on(job);
    }
    return goes_on == false;
}

class Holder {
public:
    Holder(uint32_t job, Fd listener, const std::vector<std::string>& lost)
        : job_(job), listener_(std::move(listener)), started_(lost.begin(), lost.end()) {}

    void run() {
        block_signals();
        const Fd terminated = catch_signals({SIGTERM});
        while (true) {
            std::vector<int> watched;
            watched.reserve(starting_.size() + 2);
            for (const auto& [name, outcome] : starting_) {
                watched.push_back(outcome.get());
            }
            watched.insert(watched.end(), {terminated.get(), listener_.get()});
            const size_t event = wait_readable(watched, Deadline::never()).value_or(0);
            signalfd_siginfo caught{};
            if (event < starting_.size()) {
                note_outcome(std::next(starting_.begin(), static_cast<ptrdiff_t>(event))->first);
            } else if (watched[event] == listener_.get()) {
                answer(wire::accept_own(listener_.get()));
            } else if (read(terminated.get(), &caught, sizeof caught) < 0 || job_has_ended(job_)) {
                break;
            }
        }
        // The job is ending, but its steps may use their grace time, and need their files for it.
        for (const Fd& keeper : keepers_) {
            wait_readable({keeper.get()}, Deadline::after(keeper ? 24h : 0h));
        }
        shutdown(lifeline_.ours.get(), SHUT_WR);
        for (auto& [name, supervisor] : supervisors_) {
            supervisor.wait(Deadline::after(20s));
        }
    }

private:
    /// A container that has failed to start had no changes to lose, and may be tried again.
    void note_outcome(const std::string& name) {
        const auto entry = starting_.extract(name);
        const auto outcome = wire::receive(entry.mapped().get(), Deadline::after(5s));
        if (outcome && join::is<Container>(outcome->words)) {
            const std::string line = *started_.insert(node_prefix_ + entry.key()).first + "\n";
            // It fails if srun has gone, and then there is nobody to tell.
            [[maybe_unused]] const ssize_t told = write(STDOUT_FILENO, line.data(), line.size());
        }
    }

    void answer(Fd connection) {
        const auto message =
            connection ? wire::receive(connection.get(), Deadline::after(5s)) : std::nullopt;
        if (!message || message->fds.size() != 1) {
            return;
        }
        ContainerWanted wanted;
        try {
            wanted = join::decode<ContainerWanted>(message->words);
        } catch (const Error& error) {
            wire::send(connection.get(), join::failure(error));
            return;
        }
        const auto reply = [&](State state) {
            wire::send(connection.get(), join::encode(HolderAnswer{state}));
        };
        std::erase_if(keepers_, [](const Fd& keeper) {
            return !keeper || wait_readable({keeper.get()}, Deadline::after(0s));
        });
        keepers_.push_back(open_process(wire::peer_of(connection.get()).pid));

        const std::string& name = wanted.name;
        Process& supervisor = supervisors_[name];
        const bool is_alive = supervisor.pid() > 0 && !supervisor.wait(Deadline::after(0s));
        const bool has_started = started_.contains(node_prefix_ + name);
        if (has_started || is_alive || !wanted.step) {
            reply(has_started ? State::has_started : State::has_not_started);
            return;
        }
        Fd listener = advertise(job_, named_kind, name);
        starting_[name] = connect_to_own(job_, named_kind, name);
        reply(State::starting_yours);
        supervisor = fork_process([&] {
            listener_.reset();
            lifeline_.ours.reset();
            dup2(message->fds[0].get(), STDERR_FILENO);
            close(message->fds[0].get());
            supervise({.step = *wanted.step,
                       .asker = std::move(connection),
                       .lifeline = std::move(lifeline_.theirs),
                       .listener = std::move(listener),
                       .outlasts_step = true,
                       .describes = true});
            return 0;
        });
    }

    uint32_t job_;
    Fd listener_;
    join::SocketPair lifeline_ = join::make_socket_pair();
    std::map<std::string, Process> supervisors_;
    /// By name, a connection on which its supervisor will say whether the container has started.
    std::map<std::string, Fd> starting_;
    std::string node_prefix_ = join::node_name(current_variables()) + "/";
    /// Every container that has ever run, as "NODE/NAME".
    std::set<std::string> started_;
    /// The keepers of the steps that are using the containers.
    std::vector<Fd> keepers_;
};

/// Runs one holder step to its end, and adds what it has started to `started`.
void run_holder_step(const RunningJob& job, int role, std::set<std::string>& started) {
    std::vector<std::string> arguments{"hold", std::to_string(job.id)};
    arguments.insert(arguments.end(), started.begin(), started.end());
    Command command = helper_step(job, on_every_node(job.nodes, "brolga-hold"), arguments);
    const Fd output = make_memory_file();
    command.fds = {{1, output.get()}};
    // It must not die with us: the containers would go, and so would the only record of them.
    const Process srun = spawn(command);
    while (wait_readable({srun.fd(), role}, Deadline::never()) == 1) {
        wire::accept_own(role);
    }
    for (const std::string& line : split(read_tail(output.get(), 1 << 20), '\n')) {
        started.insert(line);
    }
}

}  // namespace

int launch_holder(uint32_t job) {
    const Fd role = claim_role(job, holder_launcher_label);
    if (!role) {
        return 0;
    }
    // A signal to the step that launched us must not make us forget what has started.
    block_signals();
    const RunningJob running = own_running_jobs(job).at(job);
    // A holder that a later step launched would know nothing of what was lost with this one.
    std::set<std::string> started;
    for (int launches = 0; launches < most_launches; ++launches) {
        run_holder_step(running, role.get(), started);
        if (started.empty() || job_has_ended(job)) {
            break;
        }
    }
    return 0;
}

int hold(uint32_t job, const std::vector<std::string>& lost) {
    if (Fd listener = claim_role(job, holder_task_label)) {
        Holder(job, std::move(listener), lost).run();
    }
    return 0;
}

}  // namespace brolga::runtime
