#pragma once

#include <sys/types.h>

#include <string>

#include "base/deadline.hpp"
#include "base/fd.hpp"

namespace brolga::runtime {

/// Moves this single-threaded process into user and mount namespaces of its own, as uid 0. What it
/// mounts there ends with the last process in them, so nothing is ever left on the node.
void isolate();

/// After `isolate`: mounts a tmpfs that only these namespaces see, and gives its path.
std::string make_private_directory();

/// `kind` is "user" or "mnt".
Fd open_namespace(pid_t pid, const std::string& kind);
void enter_namespace(int fd);

/// Kills every process in a user namespace or below it, and waits for them.
void kill_namespace(int user_namespace, Deadline deadline);

}  // namespace brolga::runtime
