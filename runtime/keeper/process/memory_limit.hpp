#pragma once

#include <cstdint>
#include <optional>

namespace brolga::runtime {

/// How many bytes of files this process's step can hold in memory and still run, if a cgroup gives
/// it less than the half of the node's memory at which a tmpfs stops by itself.
std::optional<uint64_t> room_for_files();

}  // namespace brolga::runtime
