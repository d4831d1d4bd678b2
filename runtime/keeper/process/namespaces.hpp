#pragma once

#include <sys/types.h>

#include <string>

#include "base/fd.hpp"

namespace brolga::runtime {

struct Ids {
    uid_t uid = 0;
    gid_t gid = 0;
};

/// Just after making a user namespace: lets the caller, who was `outside`, appear as `inside`.
void map_ids(const Ids& inside, const Ids& outside);

/// Moves this single-threaded process into user and mount namespaces of its own, as uid 0. What it
/// mounts there ends with the last process in them, so nothing is ever left on the node.
void isolate();

/// After `isolate`: mounts a tmpfs that only these namespaces see, and gives its path.
std::string make_private_directory();

/// `kind` is "user" or "mnt".
Fd open_namespace(pid_t pid, const std::string& kind);
void enter_namespace(int fd);

}  // namespace brolga::runtime
