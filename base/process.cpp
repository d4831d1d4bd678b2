#include "base/process.hpp"

#include <fcntl.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>

#include "base/error.hpp"
#include "base/report.hpp"
#include "base/text.hpp"

namespace brolga {

namespace {

constexpr size_t output_limit = 16 << 20;

std::vector<char*> c_strings(const std::vector<std::string>& strings) {
    std::vector<char*> pointers;
    pointers.reserve(strings.size() + 1);
    for (const std::string& each : strings) {
        pointers.push_back(const_cast<char*>(each.c_str()));
    }
    pointers.push_back(nullptr);
    return pointers;
}

void close_on_exec_from(int first) {
    constexpr unsigned close_range_cloexec = 1U << 2;
    if (syscall(SYS_close_range, first, ~0U, close_range_cloexec) == 0) {
        return;
    }
    rlimit limit{};
    getrlimit(RLIMIT_NOFILE, &limit);
    for (rlim_t fd = first; fd < limit.rlim_cur; ++fd) {
        fcntl(static_cast<int>(fd), F_SETFD, FD_CLOEXEC);
    }
}

/// Everything that the child needs, made before the fork: it must not allocate after it.
class PendingExec {
public:
    explicit PendingExec(const Command& command)
        : command_(command),
          entries_(variable_entries(command.env)),
          argv_(c_strings(command.argv)),
          envp_(c_strings(entries_)),
          null_(open_file("/dev/null", O_RDWR)),
          failure_(make_pipe()) {
        const std::string& name = command.argv.at(0);
        const auto found = find_program(name, value_or(command.env, "PATH", system_path));
        if (!found && name.find('/') == std::string::npos) {
            throw SystemError("cannot run " + quote(name), ENOENT);
        }
        program_ = found.value_or(name);
        std::map<int, int> fds = command.fds;
        for (const int standard : {0, 1, 2}) {
            fds.emplace(standard, null_.get());
        }
        moves_.assign(fds.begin(), fds.end());
    }

    [[noreturn]] void become_program(pid_t parent) {
        // Sources first go above every target, as one may be another's target.
        const int above = moves_.back().first + 1;
        const int report = fcntl(failure_.write.get(), F_DUPFD_CLOEXEC, above);
        if (command_.die_with_parent) {
            prctl(PR_SET_PDEATHSIG, SIGKILL);
            if (getppid() != parent) {
                _exit(127);
            }
        }
        reset_signals();
        try {
            if (command_.prepare) {
                command_.prepare();
            }
        } catch (const std::exception& error) {
            fail(report, 0, error.what());
        }
        for (auto& move : moves_) {
            move.second = fcntl(move.second, F_DUPFD_CLOEXEC, above);
        }
        close_on_exec_from(3);
        for (const auto& [target, source] : moves_) {
            if (dup2(source, target) < 0) {
                fail(report, errno);
            }
        }
        if (command_.directory.empty() || chdir(command_.directory.c_str()) == 0) {
            execve(program_.c_str(), argv_.data(), envp_.data());
        }
        fail(report, errno);
    }

    /// In the parent: returns once the exec has succeeded.
    void confirm() {
        failure_.write.reset();
        const std::string report = read_all(failure_.read.get(), output_limit, "a pipe");
        if (report.empty()) {
            return;
        }
        if (report[0] == 0) {
            throw Error(report.substr(1));
        }
        throw SystemError("cannot run " + quote(program_), static_cast<unsigned char>(report[0]));
    }

private:
    static void reset_signals() {
        for (int number = 1; number < NSIG; ++number) {
            std::signal(number, SIG_DFL);
        }
        sigset_t none;
        sigemptyset(&none);
        sigprocmask(SIG_SETMASK, &none, nullptr);
    }

    [[noreturn]] static void fail(int report, int code, std::string_view message = "") {
        const auto byte = static_cast<char>(code);
        [[maybe_unused]] const bool told =
            write(report, &byte, 1) == 1 && write(report, message.data(), message.size()) >= 0;
        _exit(127);
    }

    const Command& command_;
    std::vector<std::string> entries_;
    std::vector<char*> argv_;
    std::vector<char*> envp_;
    Fd null_;
    Pipe failure_;
    std::string program_;
    std::vector<std::pair<int, int>> moves_;
};

pid_t fork_or_throw() {
    const pid_t pid = fork();
    if (pid < 0) {
        throw SystemError("cannot start a process");
    }
    return pid;
}

}  // namespace

Process::Process(pid_t pid) : pid_(pid), pidfd_(open_process(pid)) {}

Process& Process::operator=(Process&& other) noexcept {
    stop();
    pid_ = std::exchange(other.pid_, -1);
    pidfd_ = std::move(other.pidfd_);
    status_ = other.status_;
    fatal_signal_ = other.fatal_signal_;
    return *this;
}

std::optional<int> Process::wait(Deadline deadline) {
    if (status_ || pid_ < 0 || (pidfd_ && !wait_readable({pidfd_.get()}, deadline))) {
        return status_;
    }
    int raw = 0;
    if (TEMP_FAILURE_RETRY(waitpid(pid_, &raw, 0)) < 0) {
        return status_ = 255;  // The process that loaded us has reaped it, and knows the status.
    }
    fatal_signal_ = WIFSIGNALED(raw) ? WTERMSIG(raw) : 0;
    return status_ = fatal_signal_ != 0 ? 128 + fatal_signal_ : WEXITSTATUS(raw);
}

void Process::signal(int number) const {
    if (pid_ > 0 && !status_) {
        syscall(SYS_pidfd_send_signal, pidfd_.get(), number, nullptr, 0);
    }
}

void Process::stop() noexcept {
    signal(SIGKILL);
    try {
        // A process stuck in a dead filesystem cannot be reaped, and must not hold us up.
        wait(Deadline::after(std::chrono::seconds(2)));
    } catch (const std::exception&) {
        release();
    }
}

Process spawn(const Command& command) {
    PendingExec pending(command);
    const pid_t parent = getpid();
    const pid_t pid = fork_or_throw();
    if (pid == 0) {
        pending.become_program(parent);
    }
    Process process(pid);
    pending.confirm();
    return process;
}

void spawn_detached(const Command& command) {
    PendingExec pending(command);
    const pid_t pid = fork_or_throw();
    if (pid == 0) {
        setsid();
        const pid_t grandchild = fork();
        if (grandchild == 0) {
            pending.become_program(0);
        }
        _exit(grandchild < 0 ? 1 : 0);
    }
    if (Process(pid).wait(Deadline::never()) == 1) {
        throw SystemError("cannot start a process", EAGAIN);
    }
    pending.confirm();
}

pid_t spawn_sibling(const Command& command) {
    PendingExec pending(command);
    const auto pid = static_cast<pid_t>(syscall(SYS_clone, CLONE_PARENT | SIGCHLD, 0, 0, 0, 0));
    if (pid < 0) {
        throw SystemError("cannot start a process");
    }
    if (pid == 0) {
        pending.become_program(0);
    }
    pending.confirm();
    return pid;
}

Process fork_process(const std::function<int()>& body) {
    std::fflush(nullptr);
    const pid_t pid = fork_or_throw();
    if (pid == 0) {
        _exit(guarded_main(body));
    }
    return Process(pid);
}

Output run(Command command, Deadline deadline, std::string_view input) {
    const Fd in = make_memory_file(input);
    const Fd out = make_memory_file();
    const Fd err = make_memory_file();
    command.fds.insert({{0, in.get()}, {1, out.get()}, {2, err.get()}});
    const std::optional<int> status = spawn(command).wait(deadline);
    if (!status) {
        throw SystemError(quote(command.argv[0]) + " did not finish in time", ETIME);
    }
    return {*status, read_tail(out.get(), output_limit), read_tail(err.get(), output_limit)};
}

int execute(const std::vector<std::string>& argv, const Variables& env) {
    const std::string& name = argv.at(0);
    const auto found = find_program(name, value_or(env, "PATH", system_path));
    errno = ENOENT;
    if (found || name.find('/') != std::string::npos) {
        const std::vector<std::string> entries = variable_entries(env);
        execve(found.value_or(name).c_str(), c_strings(argv).data(), c_strings(entries).data());
    }
    const int code = errno;
    report_error(SystemError("cannot run " + quote(name), code));
    return code == ENOENT ? 127 : 126;
}

void block_signals() {
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, nullptr);
}

Fd catch_signals(const std::vector<int>& numbers) {
    sigset_t caught;
    sigemptyset(&caught);
    for (const int number : numbers) {
        sigaddset(&caught, number);
    }
    sigprocmask(SIG_BLOCK, &caught, nullptr);
    return Fd(signalfd(-1, &caught, SFD_CLOEXEC));
}

std::optional<std::string> find_program(const std::string& name, std::string_view path) {
    const auto runnable = [](const std::string& file) {
        struct stat status {};
        return stat(file.c_str(), &status) == 0 && S_ISREG(status.st_mode) &&
               access(file.c_str(), X_OK) == 0;
    };
    if (name.find('/') != std::string::npos) {
        return runnable(name) ? std::optional(name) : std::nullopt;
    }
    for (std::string& candidate : split(path, ':')) {
        if (runnable(candidate.append("/").append(name))) {
            return candidate;
        }
    }
    return std::nullopt;
}

Fd open_process(pid_t pid) {
    return Fd(static_cast<int>(syscall(SYS_pidfd_open, pid, 0)));
}

}  // namespace brolga
