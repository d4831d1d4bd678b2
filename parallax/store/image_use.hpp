#pragma once

#include <list>
#include <string>

#include "parallax/common/options.hpp"
#include "parallax/store/acquired_image.hpp"
#include "parallax/store/bases.hpp"
#include "parallax/store/marks.hpp"

namespace brolga::parallax {

/// Keeps a stored image and its bases from being removed, until this object goes. If no registry
/// can give the image again, it also renews their files' times, by which scratch is purged.
class ImageUse {
public:
    ImageUse(const StoredImage& image, const Options& options);

    /// Null if the image or a base is being removed.
    static std::shared_ptr<ImageUse> begin(const StoredImage& image, const Options& options);

    /// To be called about hourly.
    void renew();
    const RunningMark& mark() const { return marks_.front(); }

private:
    void renew_files() const;

    const StoredImage image_;
    const std::vector<StoredBase> bases_;
    std::list<RunningMark> marks_;
};

/// A stored image, ready to mount under `name`.
AcquiredImage acquired(const StoredImage& image, const std::string& name,
                       const std::shared_ptr<ImageUse>& use);

}  // namespace brolga::parallax
