#pragma once

#include <string>
#include <vector>

#include "edf/site.hpp"
#include "runtime/common/container.hpp"
#include "runtime/common/request.hpp"

// The keeper is the process that does a step's work on a node and then holds its mounts. Any of
// that may hang in a filesystem, so a supervisor watches it (runtime/supervisor/supervisor.hpp).
namespace brolga::runtime {

/// What a keeper works from.
struct Assignment {
    const join::Step& step;
    /// The step's, decoded.
    const Request& request;
    const edf::Site& site;
    /// The container is to serve many steps, so it gets no files of this one.
    bool held = false;
    /// On a local disk, or empty.
    std::string layer;
    /// Listened on for the container's host commands, by the supervisor.
    int host_socket = -1;
    /// To the supervisor, which closes it to ask for a stop.
    int channel = -1;

    /// Tells the supervisor what is being done, for its time-out and the message that goes with it.
    void report_phase(const std::string& activity, std::chrono::seconds limit) const;
    /// Adds to the launch's line in the system's log.
    void record(const std::string& key, const std::string& value) const;
    /// Moves the keeper into namespaces of its own, and gives its private directory there.
    std::string enter_isolation() const;
    void report_ready(const join::Ticket& ticket, const Container& container,
                      bool needs_graceful_stop) const;
    /// Until a stop is asked for. Throws if the container or one of its filesystems ends first.
    void watch(const Container& container, std::vector<Server>& servers,
               const std::function<void()>& hourly = {}) const;
};

/// Times a launch's consecutive phases, for `-v` and for the system's log.
class Phases {
public:
    explicit Phases(const Assignment& assignment) : assignment_(assignment) {}

    /// Ends the phase that began at the previous call, or at construction.
    void finished(const std::string& phase);

private:
    const Assignment& assignment_;
    std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

/// Starts the step's own container, and keeps it until it is told to stop.
void keep_container(const Assignment& assignment);

}  // namespace brolga::runtime
