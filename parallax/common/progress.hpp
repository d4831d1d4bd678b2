#pragma once

#include <chrono>
#include <cstdint>
#include <string>

namespace brolga::parallax {

/// Shows an import's progress on stderr: a bar on a terminal, and otherwise at most three lines.
class Progress {
public:
    explicit Progress(std::string name);
    Progress(const Progress&) = delete;
    Progress& operator=(const Progress&) = delete;
    /// Erases the bar.
    ~Progress();

    void update(uint64_t done, uint64_t total);

private:
    using Clock = std::chrono::steady_clock;

    const std::string name_;
    const bool on_terminal_;
    const Clock::time_point start_ = Clock::now();
    Clock::time_point last_shown_ = start_;
    int quarters_shown_ = 0;
};

/// Such as "45 s", "12 min", "5 h" or "3 days".
std::string human_duration(long seconds);

}  // namespace brolga::parallax
