#pragma once

#include <string>
#include <string_view>

// The ways in which users name images. Nothing here touches a file or the network.
namespace brolga::parallax {

/// An image in a registry.
struct Reference {
    /// With its port. Empty for a short name such as "ubuntu", which registries.conf completes.
    std::string host;
    std::string path;
    /// At least one of these is set. The digest wins.
    std::string tag;
    std::string digest;
    /// Enroot's USER@, which picks among several logins for one host.
    std::string user;

    /// "host/path".
    std::string repository() const;
    /// The one spelling under which stores know it: "host/path:tag" or "host/path@digest".
    std::string str() const;
    /// The same image on `new_host`, with Docker Hub's spellings made one.
    Reference on_host(std::string_view new_host) const;
};

/// Podman's `[HOST/]PATH[:TAG][@DIGEST]`, or Enroot's `[USER@][HOST#]PATH[:TAG][@DIGEST]`.
Reference parse_reference(std::string_view text);

/// "host" from "host:port", "::1" from "[::1]:port".
std::string host_without_port(std::string_view host);
bool is_loopback(std::string_view host);
/// "docker.io" for each of Docker Hub's names; any other host in lower case.
std::string canonical_host(std::string_view host);

/// What `image = "..."` or an argument of `brolga pull` says.
struct SourceName {
    enum class Kind { registry, digest, file, oci_directory, oci_archive, docker_archive, podman };

    Kind kind = Kind::registry;
    /// For the registry kind.
    Reference reference;
    /// For the others: what follows the prefix, with any path made absolute.
    std::string location;

    std::string str() const;
};

SourceName parse_source(const std::string& text);

/// The digits of "sha256:...", which must be well formed: they become file names.
std::string digest_hex(std::string_view digest);
/// The first twelve of them.
std::string short_digest(std::string_view digest);

}  // namespace brolga::parallax
