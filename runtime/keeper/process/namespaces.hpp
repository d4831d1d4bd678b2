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

/// Moves into new namespaces for the CLONE_NEW* `flags`, with a loopback interface that is up and
/// message queues of their own.
void unshare_namespaces(int flags);
/// Lets /dev/mqueue, if there is one, show the queues of the caller's IPC namespace.
void mount_message_queues();

/// `kind` is its name in /proc/PID/ns.
Fd open_namespace(pid_t pid, const std::string& kind);
void enter_namespace(int fd);

}  // namespace brolga::runtime
