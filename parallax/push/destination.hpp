#pragma once

#include <string>

#include "parallax/oci/reference.hpp"

namespace brolga::parallax {

/// Where an image is pushed to.
struct Destination {
    /// A registry, an OCI layout, or one of the two archives.
    SourceName::Kind kind = SourceName::Kind::registry;
    /// For a registry; it has a host and a tag.
    Reference reference;
    /// For the others: the file or directory, and the image's name in it, which may be empty.
    std::string path;
    std::string name;
};

/// "REGISTRY/NAME[:TAG]", or "oci:", "oci-archive:" or "docker-archive:" and "PATH[:NAME]".
Destination parse_destination(const std::string& text);

}  // namespace brolga::parallax
