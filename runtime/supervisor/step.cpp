// The two front doors to a supervisor: a Slurm step, and a command run in the foreground.

#include <fmt/core.h>
#include <sched.h>
#include <sys/signalfd.h>
#include <sys/syscall.h>

#include <csignal>

#include "base/error.hpp"
#include "base/text.hpp"
#include "join/ending.hpp"
#include "runtime/common/request.hpp"
#include "runtime/holder/holder.hpp"
#include "runtime/jobs/discovery.hpp"
#include "runtime/keeper/named/join.hpp"
#include "runtime/supervisor/supervisor.hpp"

namespace brolga::runtime {

namespace {

using namespace std::chrono_literals;

/// The helper starts with one task's CPUs and memory policy, but works for all of them.
void take_whole_step(const Variables& variables) {
    constexpr size_t most_cpus = 8192;
    std::vector<cpu_set_t> cpus(most_cpus / CPU_SETSIZE);
    const size_t size = cpus.size() * sizeof(cpu_set_t);
    const bool has_masks = value_or(variables, "SLURM_CPU_BIND_TYPE").starts_with("mask_cpu");
    const std::string masks = has_masks ? value_or(variables, "SLURM_CPU_BIND_LIST") : "";
    for (const std::string& mask : split(masks, ',')) {
        for (size_t digit = 0; digit < mask.size(); ++digit) {
            const unsigned bits =
                parse_number<unsigned>(mask.substr(mask.size() - 1 - digit, 1), 16).value_or(0);
            for (unsigned bit = 0; bit < 4; ++bit) {
                if ((bits >> bit & 1U) != 0) {
                    CPU_SET_S(digit * 4 + bit, size, cpus.data());
                }
            }
        }
    }
    // Without masks, slurmstepd's own CPUs, which the step's cgroup narrows if there is one.
    if (CPU_COUNT_S(size, cpus.data()) > 0 ||
        sched_getaffinity(getppid(), size, cpus.data()) == 0) {
        sched_setaffinity(0, size, cpus.data());
    }
    syscall(SYS_set_mempolicy, 0, nullptr, 0);
}

}  // namespace

int wait_in_foreground(Process& command) {
    const Fd signals = catch_signals({SIGINT, SIGQUIT, SIGTERM, SIGHUP, SIGUSR1, SIGUSR2});
    while (wait_readable({command.fd(), signals.get()}, Deadline::never()) == 1) {
        signalfd_siginfo info{};
        if (read(signals.get(), &info, sizeof info) > 0 && info.ssi_code != SI_KERNEL) {
            command.signal(static_cast<int>(info.ssi_signo));
        }
    }
    return command.wait(Deadline::never()).value_or(1);
}

void supervise_step(Fd question, Fd lifeline, Fd saver) {
    block_signals();
    Supervision supervision{
        .asker = std::move(question), .lifeline = std::move(lifeline), .saver = std::move(saver)};
    try {
        const auto message = wire::receive(supervision.asker.get(), Deadline::after(60s));
        if (!message) {
            return;
        }
        const join::Step& step = supervision.step = join::decode_step(message->words);
        take_whole_step(step.variables);
        supervision.request = decode_request(step.request);
        if (supervision.request->name.empty()) {
            supervision.listener = advertise(step.job, step_kind, step_label(step.step));
        } else {
            if (step.step == join::batch_step) {
                spawn_holder_launcher(step.job, step.variables);
            }
            supervision.keeper = visit_named_container;
        }
    } catch (const std::exception& error) {
        wire::send(supervision.asker.get(), join::failure(error));
        return;
    }
    supervise(std::move(supervision));
}

int run_in_container(const join::Step& step, const std::vector<std::string>& command) {
    join::SocketPair question = join::make_socket_pair();
    join::SocketPair lifeline = join::make_socket_pair();
    Process supervisor = fork_process([&] {
        question.ours.reset();
        lifeline.ours.reset();
        return supervise({step, std::move(question.theirs), std::move(lifeline.theirs)});
    });
    question.theirs.reset();
    lifeline.theirs.reset();
    const auto stop = [&] {
        lifeline.ours.reset();
        return supervisor.wait(Deadline::after(2h)).value_or(1);
    };
    try {
        const auto answer = wire::receive(question.ours.get(), Deadline::never());
        if (!answer) {
            throw join::unexpected_end("the process that was starting the container", supervisor);
        }
        const join::Ticket ticket = join::decode_ticket(answer->words);
        Process task =
            fork_process([&] { return execute_inside(ticket, step.variables, command); });
        const int status = wait_in_foreground(task);
        const int supervisors = stop();
        return status != 0 ? status : supervisors;
    } catch (const std::exception&) {
        stop();
        throw;
    }
}

int execute_inside(const join::Ticket& ticket, Variables variables,
                   std::vector<std::string> command) {
    join::changes_for(ticket, variables).apply_to(variables);
    join::enter(ticket);
    if (command.empty()) {
        const std::string path = value_or(variables, "PATH") + ":/bin:/usr/bin";
        auto shell = find_program("bash", path);
        shell = shell ? shell : find_program("sh", path);
        if (!shell) {
            throw Error("the image has no shell", "name a command after \"--\"");
        }
        command = {*shell};
    }
    return execute(command, variables);
}

}  // namespace brolga::runtime
