#pragma once

#include <chrono>
#include <string>
#include <string_view>

#include "join/protocol.hpp"

namespace brolga::runtime {

/// The line that a launch leaves in the system's log: "key=value" words, quoted where need be.
class LaunchRecord {
public:
    explicit LaunchRecord(const join::Step& step);

    void add(std::string_view key, std::string_view value);
    /// Once, whatever follows. The line is dropped if the socket is absent or full: a launch never
    /// waits for a logger.
    void send(const std::string& socket_path, std::string_view result, std::string_view error = {});

private:
    std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
    std::string fields_;
    bool sent_ = false;
};

}  // namespace brolga::runtime
