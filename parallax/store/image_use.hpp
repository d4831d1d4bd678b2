#pragma once

#include <list>
#include <string>

#include "parallax/common/options.hpp"
#include "parallax/store/acquired_image.hpp"
#include "parallax/store/marks.hpp"

namespace brolga::parallax {

/// Keeps a stored image from being removed, until this object goes.
class ImageUse {
public:
    ImageUse(const StoredImage& image, const Options& options);

    /// Null if the image is being removed.
    static std::shared_ptr<ImageUse> begin(const StoredImage& image, const Options& options);

    /// To be called about hourly.
    void renew();
    const RunningMark& mark() const { return marks_.front(); }

private:
    std::list<RunningMark> marks_;
};

/// A stored image, ready to mount under `name`.
AcquiredImage acquired(const StoredImage& image, const std::string& name,
                       const std::shared_ptr<ImageUse>& use);

}  // namespace brolga::parallax
