#pragma once

#include <sys/types.h>

#include <string>
#include <vector>

#include "base/variables.hpp"
#include "join/message.hpp"

namespace brolga::join {

/// Changes to a set of variables.
struct Changes {
    Variables set;
    std::vector<std::string> unset;

    static Changes between(const Variables& before, const Variables& after);
    void apply_to(Variables& variables) const;
};
BROLGA_MESSAGE(Changes, set, unset);

/// All that a task needs to enter a running container.
struct Ticket {
    /// A process in the container; 0 for an environment with no image.
    pid_t pid = 0;
    std::string directory;
    Changes changes;
    /// Task variables, such as SLURM_PROCID, whose placeholders may stand in the new values.
    std::vector<std::string> placeholders;
    /// The task appears as root.
    bool as_root = false;
    /// The CLONE_NEW* flags of the container's own network, IPC and UTS namespaces.
    int unshared = 0;
};
BROLGA_MESSAGE(Ticket, pid, directory, changes, placeholders, as_root, unshared);

/// Stands for a task's own value of `name` until that task is known.
std::string placeholder(std::string_view name);

/// The ticket's changes for the task that has these variables.
Changes changes_for(const Ticket& ticket, const Variables& task);

/// Joins the user and mount namespaces of `pid`, and those of the CLONE_NEW* flags in `others`. The
/// caller must be single-threaded.
void enter_namespaces(pid_t pid, int others = 0);
/// Enters the container and its working directory.
void enter(const Ticket& ticket);

}  // namespace brolga::join
