#include "parallax/store/image_use.hpp"

#include <fcntl.h>

#include <algorithm>
#include <filesystem>

#include "base/error.hpp"
#include "base/log.hpp"
#include "parallax/common/files.hpp"

namespace brolga::parallax {

namespace {

/// Purges count in weeks, and thousands of nodes must not all write.
constexpr time_t renewal_seconds = 24 * 3600;

/// False if they are fresh, or are not this user's to touch.
bool renew_directory(const std::string& image_file) {
    const auto status = status_of(image_file);
    if (!status || time(nullptr) - status->st_mtime < renewal_seconds ||
        utimensat(AT_FDCWD, image_file.c_str(), nullptr, 0) != 0) {
        return false;
    }
    const std::filesystem::path directory = std::filesystem::path(image_file).parent_path();
    for (const std::string& name : list_directory(directory)) {
        if (name != "retired") {
            utimensat(AT_FDCWD, (directory / name).c_str(), nullptr, AT_SYMLINK_NOFOLLOW);
        }
    }
    return true;
}

}  // namespace

ImageUse::ImageUse(const StoredImage& image, const Options& options)
    : image_(image), bases_(bases_of(image)) {
    marks_.emplace_back(image.store, image.record.digest, options);
    for (const StoredBase& base : bases_) {
        marks_.emplace_back(base.store, base.record.digest, options);
    }
    renew_files();
}

std::shared_ptr<ImageUse> ImageUse::begin(const StoredImage& image, const Options& options) {
    // We mark and then look; removal hides and then reads the marks. One must see the other.
    auto use = std::make_shared<ImageUse>(image, options);
    // A base in the same store is kept by this image's record, and needs no record of its own.
    const auto is_there = [](const StoredBase& base) {
        const std::string withdrawn = Store::image_directory(base.record.digest) + "/withdrawn";
        return !base.is_elsewhere() || (!status_of(base.store.path(withdrawn)) &&
                                        status_of(base.store.base_file(base.record)));
    };
    const bool is_whole = status_of(image.store.path(Store::record_file(image.record.digest))) &&
                          use->bases_.size() == image.record.bases.size() &&
                          std::all_of(use->bases_.begin(), use->bases_.end(), is_there);
    return is_whole ? use : nullptr;
}

void ImageUse::renew() {
    for (RunningMark& mark : marks_) {
        mark.renew();
    }
    renew_files();
}

void ImageUse::renew_files() const try {
    const auto& [store, record] = image_;
    if (!record.is_derived && (record.bases.empty() || record.is_from_registry())) {
        return;
    }
    for (const BaseRecord& base : record.bases) {
        renew_directory(store.base_file(base));
    }
    if (renew_directory(image_.path())) {
        claim_bases(image_);
        for (const NameRecord& name : store.names()) {
            if (name.digest == record.digest) {
                utimensat(AT_FDCWD, store.path(Store::name_file(name.name)).c_str(), nullptr, 0);
            }
        }
    }
} catch (const SystemError& error) {
    log::debug(error.what());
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
