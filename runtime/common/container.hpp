#pragma once

#include <string>
#include <vector>

#include "join/protocol.hpp"
#include "join/ticket.hpp"
#include "parallax/oci/image.hpp"
#include "runtime/common/mounts.hpp"

namespace brolga::edf {
BROLGA_MESSAGE(Origin, file, line, text, from_site, locked);
BROLGA_MESSAGE(Mount, kind, source, target, flags, origin);
}  // namespace brolga::edf

namespace brolga::parallax {
BROLGA_MESSAGE(ImageConfig, env, entrypoint, command, workdir, launcher);
BROLGA_MESSAGE(Image, name, digest, path, offset, owned_by_root, config);
}  // namespace brolga::parallax

namespace brolga::runtime {

/// Where a container's parts are, in its keeper's mount namespace.
struct ContainerPaths {
    /// Private to the container, and in memory.
    std::string directory;
    /// The overlay, and the mounted image and the two writable directories that it is made of.
    std::string root;
    std::string image;
    std::string upper;
    std::string work;
};
BROLGA_MESSAGE(ContainerPaths, directory, root, image, upper, work);

/// A running container, as its supervisor describes it to the user's other processes.
struct Container {
    /// The process whose namespaces tasks join, and the one that owns the mounts.
    pid_t anchor = 0;
    pid_t keeper = 0;
    ContainerPaths paths;
    /// The request that started it.
    std::string request;
    parallax::Image image;
    Mounts mounts;
    /// What hooks, CDI and the entrypoint did to its variables.
    join::Changes additions;
    /// As its first task has them.
    Variables variables;
    std::string working_directory;
    /// Those of a pod's other containers.
    std::vector<parallax::Image> companion_images;
    /// Whether its first task appears as root.
    bool as_root = false;
    /// The namespaces that it has of its own (runtime/common/unshare.hpp).
    int unshared = 0;

    /// For a process that brings `variables` itself.
    join::Ticket entrance() const {
        return {.pid = anchor,
                .directory = working_directory,
                .as_root = as_root,
                .unshared = unshared};
    }
};
BROLGA_MESSAGE(Container, anchor, keeper, paths, request, image, mounts, additions, variables,
               working_directory, companion_images, as_root, unshared);

}  // namespace brolga::runtime
