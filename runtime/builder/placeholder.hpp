#pragma once

#include <string>

#include "parallax/oci/manifest.hpp"
#include "parallax/store/acquired_image.hpp"
#include "runtime/builder/podman.hpp"
#include "runtime/keeper/mounts/filesystems.hpp"

// How Podman builds on a stored image without having its layers. It is given a placeholder: an
// image with the same configuration and one empty layer, on whose directory the stored image is
// then mounted. Its overlay driver stacks the build's layers on that as on any other.
namespace brolga::runtime {

/// apt checks that it has really become its sandbox's user, so each step gets a file that tells it
/// to stay root. A placeholder has the variable that names the file, and the built image does not.
inline constexpr const char* apt_settings_path = "/dev/.brolga-apt.conf";
inline std::string apt_settings_variable() {
    return std::string("APT_CONFIG=") + apt_settings_path;
}

struct Placeholder {
    /// `config_json` is the stored image's configuration, and `target` the build's platform.
    Placeholder(parallax::AcquiredImage image, std::string config_json, parallax::Platform target);

    /// Adds it to Podman's storage unless it is there, and mounts the stored image on its layer.
    void install(const BuildPodman& podman, Filesystems& filesystems,
                 const std::string& scratch) const;

    parallax::AcquiredImage stored;
    std::string config;
    /// Whatever the stored image's is: Podman 4 finds no other, even for FROM --platform.
    parallax::Platform platform;
    /// Podman's name for it. Both that and its layer contain the stored image's digest.
    std::string name;
    std::string layer;
};

}  // namespace brolga::runtime
