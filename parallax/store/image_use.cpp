#include "parallax/store/image_use.hpp"

#include "parallax/common/files.hpp"

namespace brolga::parallax {

ImageUse::ImageUse(const StoredImage& image, const Options& options) {
    marks_.emplace_back(image.store, image.record.digest, options);
}

std::shared_ptr<ImageUse> ImageUse::begin(const StoredImage& image, const Options& options) {
    // We mark and then look; removal hides and then reads the marks. One must see the other.
    auto use = std::make_shared<ImageUse>(image, options);
    return status_of(image.store.path(Store::record_file(image.record.digest))) ? use : nullptr;
}

void ImageUse::renew() {
    for (RunningMark& mark : marks_) {
        mark.renew();
    }
}

AcquiredImage acquired(const StoredImage& image, const std::string& name,
                       const std::shared_ptr<ImageUse>& use) {
    return {{.name = name,
             .digest = image.record.digest,
             .path = image.path(),
             .config = parse_image_config(image.record.config)},
            use,
            use->mark().path()};
}

void AcquiredImage::renew() const {
    if (use) {
        use->renew();
    }
}

}  // namespace brolga::parallax
