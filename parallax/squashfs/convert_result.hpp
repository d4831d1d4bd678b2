#pragma once

#include <cstdint>
#include <string>

namespace brolga::parallax {

struct ConvertResult {
    /// Of the file written.
    uint64_t image_bytes = 0;
    /// Inodes in the image, and the total size of its regular files.
    uint64_t files = 0;
    uint64_t content_bytes = 0;
    /// How many times a blob was opened, and how much was copied from the relative instead.
    size_t layers_opened = 0;
    uint64_t reused_bytes = 0;
    /// Every layer's headers and where its data went, to keep beside the image for `Relative`.
    /// Binary, with a checksum of its own; empty if there were no layers.
    std::string index;
};

}  // namespace brolga::parallax
