#pragma once

#include <string>

#include "parallax/common/options.hpp"
#include "parallax/push/destination.hpp"

namespace brolga::parallax {

struct Pushed {
    /// Of the manifest, as the destination has it.
    std::string digest;
    /// The size of the layers, and of those that the destination lacked.
    uint64_t bytes = 0;
    uint64_t bytes_sent = 0;
};

/// Sends a stored image, or a .sqsh or .sif file. With `replace`, an archive may exist already.
Pushed push(const std::string& image, Destination destination, const Options& options,
            bool replace = false);

}  // namespace brolga::parallax
