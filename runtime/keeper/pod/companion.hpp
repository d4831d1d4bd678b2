#pragma once

#include <optional>
#include <string>
#include <vector>

#include "runtime/keeper/container/launch.hpp"
#include "runtime/keeper/pod/log_writer.hpp"

namespace brolga::runtime {

/// An init container or a sidecar. Its container holds an anchor like any other, and its command
/// joins it as a task would. So the keeper is the command's parent, and a restart needs no Podman.
class Companion {
public:
    Companion(const pod::Member& described, Plan planned, const KeeperInput& input,
              Filesystems& filesystems);
    Companion(const Companion&) = delete;
    Companion& operator=(const Companion&) = delete;

    /// Runs the command for the first time, with its output in `log`.
    void begin(join::Ticket ticket, LogWriter log);
    void restart();
    /// Readable when the command has ended; negative once `reap` has been called.
    int fd() const { return running_ ? process_.fd() : -1; }
    /// The command's status. Kills what is left of its process group.
    int reap();
    void terminate() const;
    /// Waits until its output so far is in its log, and gives the last of it.
    std::string flush_log() const { return log_ ? log_->flush() : ""; }

    /// Gives why the probe failed, if it did.
    std::optional<std::string> try_probe(const pod::Probe& probe) const;

    /// Such as "the sidecar redis".
    std::string title() const;
    /// An error that goes on from the title, and ends with the last of the command's output.
    Error failure(const std::string& what, const std::string& hint = {}) const;

    const pod::Member& member;
    const Plan plan;
    Launch launch;

private:
    std::vector<std::string> expanded(const std::vector<std::string>& templates) const;
    std::vector<std::string> command() const;
    Process execute(std::vector<std::string> argv, int output) const;

    const Variables& job_;
    join::Ticket ticket_;
    std::optional<LogWriter> log_;
    Process process_;
    bool running_ = false;
};

}  // namespace brolga::runtime
