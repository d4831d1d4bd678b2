#pragma once

#include <fmt/core.h>

#include <array>
#include <cstdint>
#include <string>

// How a keeper asks brolga-mounter, which runs as root, for the kernel's mount of a stored image.
// The answer is a wire message: "mounted" with the mount's descriptor, or a failure.
namespace brolga::join {

inline constexpr const char* mounter_program = "libexec/brolga/brolga-mounter";
/// Holds a directory for each job, with a socket for each of its steps.
inline constexpr const char* mounts_directory = "/run/brolga-mounts";

inline std::string job_mounts_directory(uint32_t job) {
    return fmt::format("{}/{}", mounts_directory, job);
}

inline std::string mounter_address(uint32_t job, uint32_t step) {
    return fmt::format("{}/{}", job_mounts_directory(job), step);
}

/// All that root takes from the user. Every value is valid, so there is nothing to parse.
struct MountRequest {
    std::array<uint8_t, 32> digest{};
    std::array<uint8_t, 8> generation{};
};

}  // namespace brolga::join
