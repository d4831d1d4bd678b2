#pragma once

#include <chrono>
#include <string>
#include <vector>

#include "runtime/keeper/process/events.hpp"

namespace brolga::runtime {

/// The keeper's end of its socket to the supervisor, which closes the other end to ask for a stop.
class SupervisorChannel {
public:
    explicit SupervisorChannel(int socket) : socket_(socket) {}

    int fd() const { return socket_; }
    void tell(const KeeperEvent& event, const std::vector<int>& fds = {}) const;
    void begin(const std::string& activity, std::chrono::seconds limit) const {
        tell(ActivityBegan{activity, limit});
    }
    void record(const std::string& key, const std::string& value) const {
        tell(RecordField{key, value});
    }
    /// From then on, only the supervisor speaks to the user.
    void report_ready(const Ready& ready) const;

private:
    int socket_;
};

/// Times a launch's consecutive phases, for `-v` and for the system's log.
class Phases {
public:
    explicit Phases(const SupervisorChannel& supervisor) : supervisor_(supervisor) {}

    /// Ends the phase that began at the previous call, or at construction.
    void finished(const std::string& phase);

private:
    const SupervisorChannel& supervisor_;
    std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

}  // namespace brolga::runtime
