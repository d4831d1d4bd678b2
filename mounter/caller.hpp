#pragma once

#include <sys/types.h>

#include <functional>
#include <vector>

namespace brolga::mounter {

/// The process at the other end of a socket, as the kernel tells it.
struct Caller {
    uid_t uid = 0;
    gid_t gid = 0;
    std::vector<gid_t> groups;
};

Caller caller_on(int socket);

/// Runs `body` with no more right to files than the caller has.
void with_file_rights_of(const Caller& caller, const std::function<void()>& body);

/// Gives up root for good.
void become(const Caller& caller);

}  // namespace brolga::mounter
