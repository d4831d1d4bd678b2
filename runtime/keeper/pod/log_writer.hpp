#pragma once

#include <string>

#include "base/process.hpp"
#include "runtime/common/pod_logs.hpp"

namespace brolga::runtime {

/// A process that copies a container's output to its log, and rotates that at `pod_log_limit`.
class LogWriter {
public:
    /// If the file cannot be had, warns and keeps only the tail.
    LogWriter(const std::string& directory, const PodLog& log);

    /// What the container writes to.
    int fd() const { return input_.get(); }
    /// Waits until all that has been written is in the log, and gives the last of it.
    std::string flush() const;

private:
    Fd input_;
    Fd control_;
    Process process_;
};

}  // namespace brolga::runtime
