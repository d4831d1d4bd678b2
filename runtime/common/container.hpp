#pragma once

#include <string>
#include <vector>

#include "base/wire.hpp"
#include "edf/environment.hpp"
#include "hooks/keeper/setup.hpp"
#include "join/protocol.hpp"
#include "join/ticket.hpp"
#include "parallax/oci/image.hpp"
#include "runtime/common/mounts.hpp"

namespace brolga::runtime {

/// A running container, as its supervisor describes it to the user's other processes.
struct Container {
    /// The process whose namespaces tasks join, and the one that holds the mounts.
    pid_t anchor = 0;
    pid_t keeper = 0;
    /// In the keeper's mount namespace.
    std::string directory;
    std::string root;
    /// The request that started it.
    std::string request;
    parallax::Image image;
    Mounts mounts;
    /// What hooks, CDI and the entrypoint did to its variables.
    join::Changes additions;
    /// As its first task has them.
    Variables variables;
    std::string working_directory;
    /// Those of a pod's other containers: only their names, digests and paths.
    std::vector<parallax::Image> companion_images;
};

std::string pack_container(const Container& container);
Container unpack_container(std::string_view bytes);

/// The variables that a step's container starts with, before any hook or entrypoint.
Variables starting_variables(const edf::Environment& resolved, const Variables& job,
                             const parallax::Image& image);

/// All of a launch that the hooks need but its directories.
hooks::PlannedContainer describe_for_hooks(const edf::Environment& resolved, const edf::Site& site,
                                           Variables variables);

/// How a step's tasks enter a container. Throws if the working directory is not there.
join::Ticket make_ticket(const edf::Environment& resolved, const join::Step& step,
                         const Container& container);

}  // namespace brolga::runtime
