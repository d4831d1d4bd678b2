#pragma once

#include <string>
#include <vector>

#include "base/fd.hpp"

// The kernel's calls for copying, restricting and attaching mounts.
namespace brolga::runtime {

struct MountEntry {
    std::string source;
    std::string point;
    std::string type;
    std::string options;
};

/// The mounts of this process's namespace. It touches none of them, so none can make it hang.
std::vector<MountEntry> mount_table();

/// A copy of what is mounted at and below `path`, which is not attached anywhere yet, and so can be
/// carried between namespaces. An empty `path` means `from` itself. Empty, with errno, on failure.
Fd clone_tree(int from, const std::string& path);

/// Applies those of "ro", "nosuid", "nodev" and "noexec" that are among `flags` to all of a copy.
bool restrict_tree(const Fd& tree, const std::vector<std::string>& flags);
/// Changes only the topmost mount of a copy. As with the others, the copy is not attached yet.
bool set_top_read_only(const Fd& tree, bool read_only);
/// Parts a copy from its source: it gets no mount that is made there later, and passes those that
/// are made on it to its own copies.
bool lead_propagation(const Fd& tree);

bool attach_tree(const Fd& tree, const Fd& point);

}  // namespace brolga::runtime
