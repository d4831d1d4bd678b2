#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/variables.hpp"

namespace brolga::parallax {

/// What an image says about how to run it.
struct ImageConfig {
    Variables env;
    std::vector<std::string> entrypoint;
    std::vector<std::string> command;
    std::string workdir;
    /// Arguments that always go before the entrypoint and must end by executing what follows them.
    /// A SIF sets up its environment this way, as it keeps it in shell scripts.
    std::vector<std::string> launcher;
};

/// Where an image file carries its configuration.
inline constexpr const char* embedded_config_path = "/.brolga-image.json";

/// From an OCI or Docker image configuration.
ImageConfig parse_image_config(std::string_view json);
/// An OCI image configuration for this machine's architecture, which `parse_image_config` reverses.
std::string image_config_json(const ImageConfig& config);

}  // namespace brolga::parallax
