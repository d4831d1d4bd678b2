#pragma once

#include <vector>

#include "runtime/keeper/mounts/filesystems.hpp"
#include "runtime/keeper/process/channel.hpp"

namespace brolga::runtime {

/// What can end a keeper's wait: the supervisor's wish, or the death of a FUSE server or of the
/// container.
class Watch {
public:
    /// `subject` is what a message calls the container.
    Watch(const SupervisorChannel& supervisor, pid_t anchor, std::string subject,
          std::vector<FuseServer>& servers);

    const std::vector<int>& fds() const { return fds_; }
    /// For the index of one of those that is readable. Throws unless a stop was asked for.
    void conclude(size_t event);

private:
    Fd anchor_;
    std::string subject_;
    std::vector<FuseServer>& servers_;
    std::vector<int> fds_;
};

}  // namespace brolga::runtime
