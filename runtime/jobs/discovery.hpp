#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/fd.hpp"
#include "runtime/common/container.hpp"

// How a user's processes on one node find each other: by listening on abstract sockets, which
// vanish with their owners. Anyone can see those and bind any address, so an address ends in a
// random token, and both ends check the other's user id.
namespace brolga::runtime {

inline constexpr const char* step_kind = "step";
inline constexpr const char* named_kind = "name";
inline constexpr const char* holder_kind = "holder";

/// A step as Slurm's commands name it.
std::string step_label(uint32_t step);

Fd advertise(uint32_t job, const std::string& kind, const std::string& label);

struct Advert {
    std::string kind;
    /// The step, or the container's name, or a digest of a name that does not fit.
    std::string label;
    std::string address;
};

/// What claims to be the calling user's for this job, oldest first.
std::vector<Advert> adverts(uint32_t job);
/// An empty Fd unless the listener really is the calling user's.
Fd connect_to_own(const Advert& advert);
Fd connect_to_own(uint32_t job, const std::string& kind, const std::string& label);

/// Advertises a role that only one process may have. Empty if an older one has it.
Fd claim_role(uint32_t job, const std::string& label);

/// Reads a supervisor's answer, which comes once its container has started. Nothing if it has gone
/// or the deadline passes; throws its failure.
std::optional<Container> read_description(int connection, Deadline deadline);

}  // namespace brolga::runtime
