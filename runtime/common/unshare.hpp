#pragma once

#include <sched.h>

#include <array>
#include <string>

// The namespaces that a container may have of its own. A set of them is their CLONE_NEW* flags.
namespace brolga::runtime {

struct OptionalNamespace {
    int flag;
    /// In --container-unshare, and in /proc/PID/ns.
    const char* name;
    const char* title;
};

inline constexpr std::array optional_namespaces{OptionalNamespace{CLONE_NEWNET, "net", "network"},
                                                OptionalNamespace{CLONE_NEWIPC, "ipc", "IPC"},
                                                OptionalNamespace{CLONE_NEWUTS, "uts", "UTS"}};

/// From a list such as "net,ipc", and back.
int parse_namespaces(const std::string& list);
std::string namespace_list(int flags);

}  // namespace brolga::runtime
