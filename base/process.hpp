#pragma once

#include <sys/types.h>

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/fd.hpp"
#include "base/variables.hpp"

namespace brolga {

/// Everything a new process gets; it inherits no other variable or descriptor.
struct Command {
    /// The program is sought on `env`'s PATH, else in the system's directories.
    std::vector<std::string> argv;
    Variables env;
    /// The child's descriptor numbers, each with ours. 0, 1 and 2 are /dev/null unless given.
    std::map<int, int> fds;
    /// Empty keeps ours.
    std::string directory;
    /// SIGKILL the child when the thread that started it ends.
    bool die_with_parent = false;
    /// Runs in the child just before the exec, and may throw. Only for single-threaded parents.
    std::function<void()> prepare;
};

/// A child process. Unless it has been waited for or released, it is killed with this object.
class Process {
public:
    Process() = default;
    explicit Process(pid_t pid);
    Process(Process&& other) noexcept { *this = std::move(other); }
    Process& operator=(Process&& other) noexcept;
    ~Process() { stop(); }

    pid_t pid() const { return pid_; }
    /// Becomes readable when the process ends.
    int fd() const { return pidfd_.get(); }
    /// The exit status as a shell gives it (128 + a fatal signal), or nothing at the deadline.
    std::optional<int> wait(Deadline deadline);
    /// The signal that ended the process, or 0.
    int fatal_signal() const { return fatal_signal_; }
    void signal(int number) const;
    /// Kills and reaps it.
    void stop() noexcept;
    /// Lets it outlive this object.
    void release() { pid_ = -1; }

private:
    pid_t pid_ = -1;
    Fd pidfd_;
    std::optional<int> status_;
    int fatal_signal_ = 0;
};

/// Starts a program, or throws with the reason why it could not be executed.
Process spawn(const Command& command);
/// The same, in a session of its own and not as our child, so nobody has to wait for it.
void spawn_detached(const Command& command);
/// The same, as a child of our parent. A task uses this to start what must not be its own child.
pid_t spawn_sibling(const Command& command);
/// Runs `body` in a copy of this single-threaded process, under `guarded_main`.
Process fork_process(const std::function<int()>& body);

struct Output {
    int status = 0;
    std::string out;
    std::string err;
};

/// Runs a program to its end and captures what `command.fds` does not redirect. Kills it and
/// throws at the deadline.
Output run(Command command, Deadline deadline, std::string_view input = {});

/// Replaces this process with a program sought on `env`'s PATH, keeping its descriptors. If that
/// fails, says why and gives the status that a shell would: 127 if not found, else 126.
int execute(const std::vector<std::string>& argv, const Variables& env);

/// Blocks every signal that can be blocked.
void block_signals();
/// Blocks these signals, and gives a signalfd on which they arrive instead.
Fd catch_signals(const std::vector<int>& numbers);

/// The executable that `name` means on the colon-separated `path`.
std::optional<std::string> find_program(const std::string& name, std::string_view path);
/// A descriptor that becomes readable when any process ends; empty if it is gone already.
Fd open_process(pid_t pid);

inline constexpr std::string_view system_path =
    "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

}  // namespace brolga
