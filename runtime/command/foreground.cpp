#include "runtime/command/foreground.hpp"

#include <sys/signalfd.h>

#include <csignal>

#include "edf/site.hpp"
#include "join/ending.hpp"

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

ForegroundContainer::ForegroundContainer(Supervision supervision) {
    join::SocketPair question = join::make_socket_pair();
    join::SocketPair lifeline = join::make_socket_pair();
    supervision.asker = std::move(question.theirs);
    supervision.lifeline = std::move(lifeline.theirs);
    supervision.describes = true;
    lifeline_ = std::move(lifeline.ours);
    supervisor_ = fork_process([&] {
        question.ours.reset();
        lifeline_.reset();
        return supervise(std::move(supervision));
    });
    supervision = {};
    try {
        const auto answer = wire::receive(question.ours.get(), Deadline::never());
        if (!answer) {
            throw join::unexpected_end("the process that was starting the container", supervisor_);
        }
        container_ = join::decode<Container>(answer->words);
    } catch (const std::exception&) {
        stop();
        throw;
    }
}

int ForegroundContainer::run(const std::vector<std::string>& command) const {
    Process task =
        fork_process([&] { return execute_inside(container_, container_.variables, command); });
    return wait_in_foreground(task);
}

int ForegroundContainer::stop() noexcept {
    lifeline_.reset();
    try {
        return supervisor_.wait(Deadline::after(2h)).value_or(1);
    } catch (const std::exception&) {
        return 1;
    }
}

int execute_inside(const Container& container, const Variables& variables,
                   std::vector<std::string> command) {
    join::enter(container.entrance());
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
