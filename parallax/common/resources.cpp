#include "parallax/common/resources.hpp"

#include <sched.h>

#include <algorithm>
#include <array>
#include <vector>

#include "base/error.hpp"
#include "base/fd.hpp"
#include "base/text.hpp"

namespace brolga::parallax {

namespace {

/// More would only wait for the thread that parses, and would break the bound on memory.
constexpr uint64_t max_threads = 32;
/// A thread and its batches need about 4 MiB; the rest is for everything else in the job.
constexpr uint64_t memory_per_thread = 32 << 20;

std::string read_if_possible(const std::string& path) {
    try {
        return read_file_if_exists(path, 1 << 16).value_or("");
    } catch (const Error&) {
        return {};
    }
}

/// Nothing for "max" and "-1", which mean that there is no limit.
std::optional<uint64_t> number_in(const std::string& path, size_t position = 0) {
    const std::vector<std::string> words = split(trim(read_if_possible(path)), ' ');
    return position < words.size() ? parse_number<uint64_t>(words[position]) : std::nullopt;
}

void tighten(CgroupLimits& limits, const std::string& directory, bool unified) {
    const auto quota = number_in(directory + (unified ? "/cpu.max" : "/cpu.cfs_quota_us"));
    const auto period = unified ? number_in(directory + "/cpu.max", 1)
                                : number_in(directory + "/cpu.cfs_period_us");
    if (quota && period && *period > 0) {
        limits.cpus = std::min(limits.cpus, (*quota + *period - 1) / *period);
    }
    const auto memory = number_in(directory + (unified ? "/memory.max" : "/memory.limit_in_bytes"));
    limits.memory = std::min(limits.memory, memory.value_or(UINT64_MAX));
}

}  // namespace

uint64_t allowed_cpus() {
    // One cpu_set_t holds only 1,024.
    std::array<cpu_set_t, 8> mask{};
    if (sched_getaffinity(0, sizeof mask, mask.data()) != 0) {
        return 1;
    }
    return CPU_COUNT_S(sizeof mask, mask.data());
}

CgroupLimits cgroup_limits(const std::string& membership, const std::string& mount) {
    CgroupLimits limits;
    for (const std::string& line : split(membership, '\n')) {
        const std::vector<std::string> fields = split(line, ':', true);
        if (fields.size() < 3) {
            continue;
        }
        const std::vector<std::string> controllers = split(fields[1], ',');
        const auto is_wanted = [](const auto& name) { return name == "cpu" || name == "memory"; };
        const bool unified = controllers.empty();
        if (!unified && std::none_of(controllers.begin(), controllers.end(), is_wanted)) {
            continue;
        }
        std::string directory = mount + "/" + fields[1];
        tighten(limits, directory, unified);
        for (const std::string& name : split(fields[2], '/')) {
            directory += "/" + name;
            tighten(limits, directory, unified);
        }
    }
    return limits;
}

CgroupLimits own_cgroup_limits() {
    return cgroup_limits(read_if_possible("/proc/self/cgroup"), "/sys/fs/cgroup");
}

unsigned compressing_threads(const ConvertSettings& settings) {
    uint64_t threads = settings.threads;
    if (threads == 0) {
        const CgroupLimits limits = own_cgroup_limits();
        threads = std::min({allowed_cpus(), limits.cpus, limits.memory / memory_per_thread});
    }
    return std::clamp<uint64_t>(threads, 1, max_threads);
}

}  // namespace brolga::parallax
