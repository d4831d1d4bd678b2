#pragma once

#include <map>
#include <string>
#include <vector>

#include "runtime/common/container.hpp"
#include "runtime/layer/baseline.hpp"

namespace brolga::runtime {

/// What the user has changed in a container's root. Paths are as the container sees them.
struct Changes {
    /// What remains of the root without these is the changed files and the directories above them.
    std::vector<std::string> left_out;
    /// Files that both the user and Brolga have changed, with Brolga's part undone.
    std::map<std::string, std::string> cleaned;
    /// What the image has and the container has not.
    std::vector<std::string> removed;
    bool any = false;
    /// One of the files that are left out for being in the home, if there are any.
    std::string in_home;
};

/// Homes hold credentials, unless nothing of the user's has been in the container.
enum class Homes { left_out, kept };

/// In the keeper's namespaces. It visits only what is in the writable layer, so the image's size
/// does not matter. `variables` name a home and a temporary directory besides the container's.
Changes find_changes(const Container& container, const Baseline& baseline,
                     const Variables& variables, Homes homes = Homes::left_out);

}  // namespace brolga::runtime
