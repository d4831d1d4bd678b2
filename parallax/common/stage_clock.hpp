#pragma once

#include <chrono>
#include <string>

namespace brolga::parallax {

/// Charges the CPU time that this thread uses during the object's life to a stage of conversion.
class StageClock {
public:
    explicit StageClock(const char* stage);
    StageClock(const StageClock&) = delete;
    StageClock& operator=(const StageClock&) = delete;
    ~StageClock();

    /// Such as "compress 1200 ms, hash 300 ms": what was charged since the last call.
    static std::string take_summary();

private:
    std::chrono::nanoseconds* account_;
    std::chrono::nanoseconds start_;
};

}  // namespace brolga::parallax
