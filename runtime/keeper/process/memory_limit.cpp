#include "runtime/keeper/process/memory_limit.hpp"

#include <fcntl.h>

#include <algorithm>
#include <filesystem>

#include "base/fd.hpp"
#include "base/text.hpp"

namespace brolga::runtime {

namespace {

/// The lowest limit of our memory cgroup and those above it, under either version.
uint64_t memory_limit() {
    uint64_t lowest = UINT64_MAX;
    for (const std::string& line :
         split(read_file_if_exists("/proc/self/cgroup", 1 << 20).value_or(""), '\n')) {
        const std::vector<std::string> fields = split(line, ':', true);
        if (fields.size() != 3 || (!fields[1].empty() && fields[1] != "memory")) {
            continue;
        }
        const char* name = fields[1].empty() ? "memory.max" : "memory.limit_in_bytes";
        std::filesystem::path group = "/sys/fs/cgroup/" + fields[1];
        for (const std::string& level : split("./" + fields[2], '/')) {
            group /= level;
            if (const Fd file{open((group / name).c_str(), O_RDONLY | O_CLOEXEC)}) {
                const auto limit = parse_number<uint64_t>(trim(read_all(file.get(), 64, name)));
                lowest = std::min(lowest, limit.value_or(lowest));
            }
        }
    }
    return lowest;
}

}  // namespace

std::optional<uint64_t> room_for_files() {
    // Podman, the FUSE server and a modest program must fit beside the files.
    constexpr uint64_t least_reserve = 128 << 20;
    const uint64_t limit = memory_limit();
    const uint64_t room = limit - std::min(limit / 2, std::max(limit / 8, least_reserve));
    const auto node = static_cast<uint64_t>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE));
    return room < node / 2 ? std::optional(room) : std::nullopt;
}

}  // namespace brolga::runtime
