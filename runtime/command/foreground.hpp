#pragma once

#include <string>
#include <vector>

#include "base/process.hpp"
#include "runtime/supervisor/supervisor.hpp"

// A container without Slurm, in the process of a `brolga` command.
namespace brolga::runtime {

/// The step of a `brolga` command: this process's variables and directory, and no job.
join::Step local_step(const Request& request);

/// A container under a supervisor that is a child of this process.
class ForegroundContainer {
public:
    /// Returns once it is running. Its sockets are supplied here.
    explicit ForegroundContainer(Supervision supervision);
    ForegroundContainer(const ForegroundContainer&) = delete;
    ForegroundContainer& operator=(const ForegroundContainer&) = delete;
    ~ForegroundContainer() { stop(); }

    const Container& container() const { return container_; }
    /// Runs a command, or a shell, with this terminal. Gives its exit status.
    int run(const std::vector<std::string>& command) const;
    /// Gives 1 if files that it wrote could not be kept, and otherwise 0.
    int stop() noexcept;

private:
    Fd lifeline_;
    Process supervisor_;
    Container container_;
};

/// Waits for the command. The terminal signals it directly; what is sent to us is passed on.
int wait_in_foreground(Process& command);

/// Enters a container and replaces this process with the command, or a shell.
int execute_inside(const Container& container, const Variables& variables,
                   std::vector<std::string> command);

}  // namespace brolga::runtime
