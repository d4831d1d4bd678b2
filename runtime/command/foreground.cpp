#include "runtime/command/foreground.hpp"

#include <sys/signalfd.h>

#include <csignal>

#include "edf/site.hpp"
#include "join/ending.hpp"
#include "runtime/supervisor/supervisor.hpp"

namespace brolga::runtime {

using namespace std::chrono_literals;

join::Step local_step(const Request& request) {
    edf::Context context = edf::current_context();
    return {.request = encode(request),
            .site_directory = edf::default_site_directory(context.variables),
            .variables = std::move(context.variables),
            .directory = std::move(context.directory)};
}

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
        const auto ticket = join::decode<join::Ticket>(answer->words);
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
