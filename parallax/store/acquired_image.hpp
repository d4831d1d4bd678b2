#pragma once

#include <memory>
#include <string>

#include "base/fd.hpp"
#include "parallax/oci/image.hpp"

namespace brolga::parallax {

class ImageUse;

/// An image in use. While this object lives, the image is not removed from under its reader.
struct AcquiredImage {
    Image image;
    std::shared_ptr<ImageUse> use;
    /// The file that shows the use, if any. Whoever kills the user should unlink it.
    std::string mark;
    /// The nameless file of a copy that is in no store.
    std::shared_ptr<Fd> throwaway;

    /// To be called about hourly by a long job.
    void renew() const;
};

}  // namespace brolga::parallax
