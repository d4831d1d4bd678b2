#pragma once

#include <string>
#include <vector>

#include "parallax/prefetch/prefetcher.hpp"

namespace brolga::parallax::fuse {

/// What a supervisor says on the control socket when its step has ended. The server answers either
/// with its report. To the second it then adds its `IdleMount`, and serves no more.
inline constexpr const char* finish_word = "finish";
inline constexpr const char* hand_over_word = "hand-over";

/// What brolga-fuse does for a container's image, beyond serving it.
struct Assignment {
    prefetch::Settings prefetch;
    /// The path of a `BytecodeFile`, which need not exist.
    std::string bytecode;
    /// A token for the step's command and nodes.
    std::string command;
    /// Descriptors of the server's: to its supervisor, and to the job's shelf.
    int control = -1;
    int shelf = -1;
};

/// As options for brolga-fuse.
std::vector<std::string> to_options(const Assignment& assignment);
/// Takes those out of `words`.
Assignment take_options(std::vector<std::string>& words);

}  // namespace brolga::parallax::fuse
