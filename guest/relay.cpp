#include <fcntl.h>
#include <poll.h>
#include <sys/signalfd.h>
#include <sys/stat.h>

#include <array>
#include <climits>
#include <csignal>
#include <cstdio>
#include <cstdlib>

#include "base/text.hpp"
#include "base/wire.hpp"
#include "guest/guest.hpp"

namespace brolga::guest {

namespace {

std::vector<int> open_descriptors() {
    // Shells hand out descriptors below 256, for instance for "sbatch <(...)".
    std::vector<int> fds;
    for (int fd = 0; fd < 256 && fds.size() < wire::descriptor_limit; ++fd) {
        if (fcntl(fd, F_GETFD) >= 0) {
            fds.push_back(fd);
        }
    }
    return fds;
}

Fd catch_signals() {
    sigset_t passed;
    sigemptyset(&passed);
    for (const int number :
         {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGWINCH, SIGTSTP}) {
        struct sigaction action {};
        if (sigaction(number, nullptr, &action) == 0 && action.sa_handler != SIG_IGN) {
            sigaddset(&passed, number);
        }
    }
    sigprocmask(SIG_BLOCK, &passed, nullptr);
    return Fd(signalfd(-1, &passed, SFD_CLOEXEC));
}

// The host's command is outside our terminal's job control, so we do that for it.

void pass_on(int host, int number) {
    if (number == SIGTSTP) {
        wire::send(host, {std::to_string(SIGSTOP)});
        std::raise(SIGSTOP);
        number = SIGCONT;
    }
    wire::send(host, {std::to_string(number)});
}

void leave_terminal_input_to_foreground() {
    if (const pid_t foreground = tcgetpgrp(STDIN_FILENO);
        foreground > 0 && foreground != getpgrp()) {
        dup2(Fd(open("/dev/null", O_RDONLY)).get(), STDIN_FILENO);
    }
}

int end_as(const wire::Words& outcome) {
    if (outcome[0] == "failure") {
        std::fputs(outcome.back().c_str(), stderr);
        return 127;
    }
    const int number = parse_number<int>(outcome.back()).value_or(127);
    if (outcome[0] != "signal") {
        return number;
    }
    sigset_t none;
    sigemptyset(&none);
    std::raise(number);
    sigprocmask(SIG_SETMASK, &none, nullptr);
    return 128 + number;
}

int fail(const std::string& command, const char* cause) {
    std::fprintf(stderr, "error: cannot run the host's %s: %s\n", command.c_str(), cause);
    return 127;
}

}  // namespace

int relay(const std::vector<std::string>& argv, const std::vector<std::string>& variables) {
    leave_terminal_input_to_foreground();
    const std::vector<int> fds = open_descriptors();
    wire::Words numbers;
    for (const int fd : fds) {
        numbers.push_back(std::to_string(fd));
    }
    std::array<char, PATH_MAX> here{};
    const std::string working = getcwd(here.data(), here.size()) != nullptr ? here.data() : "";

    const Fd signals = catch_signals();
    const Fd host = wire::connect_to(host_socket);
    if (!host || !wire::send(host.get(),
                             {wire::pack(argv), wire::pack(variables), working,
                              std::to_string(umask(0)), wire::pack(numbers)},
                             fds)) {
        return fail(argv[0], "this container has no connection to its host");
    }
    while (true) {
        std::array<pollfd, 2> watched{{{host.get(), POLLIN, 0}, {signals.get(), POLLIN, 0}}};
        poll(watched.data(), watched.size(), -1);
        if (watched[0].revents != 0) {
            const auto outcome = wire::receive(host.get(), Deadline::never());
            return outcome ? end_as(outcome->words) : fail(argv[0], "the connection was lost");
        }
        signalfd_siginfo caught{};
        if (watched[1].revents != 0 && read(signals.get(), &caught, sizeof caught) > 0) {
            pass_on(host.get(), static_cast<int>(caught.ssi_signo));
        }
    }
}

}  // namespace brolga::guest
