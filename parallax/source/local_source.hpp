#pragma once

#include <memory>
#include <string>
#include <utility>

#include "parallax/common/options.hpp"
#include "parallax/source/source.hpp"

namespace brolga::parallax {

/// As `open_source`, for a file, a layout, an archive or Podman's storage. Only the last needs
/// `copy_directory`, for a temporary copy.
std::unique_ptr<Source> open_local_source(const SourceName& name, const std::string& pinned_digest,
                                          const Options& options,
                                          const std::string& copy_directory);

/// The path that exists and the name after it, from "PATH[:NAME]". A path may hold colons too.
std::pair<std::string, std::string> split_location(const std::string& location);

/// "containers-storage:ID" for an image in this node's Podman storage; empty if it has none.
std::string podman_image_source(const std::string& image, const Options& options);

}  // namespace brolga::parallax
