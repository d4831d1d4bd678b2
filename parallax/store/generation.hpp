#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/atomic_file.hpp"
#include "parallax/common/options.hpp"
#include "parallax/convert/convert.hpp"
#include "parallax/squashfs/convert_result.hpp"
#include "parallax/store/image_use.hpp"
#include "parallax/store/store.hpp"

namespace brolga::parallax {

/// A new set of files for an image, whose lease the caller has. Unless it is published, it leaves
/// nothing behind.
class Generation {
public:
    Generation(Store store, ImageRecord record, const Options& options);
    Generation(const Generation&) = delete;
    Generation& operator=(const Generation&) = delete;
    ~Generation();

    const StoredImage& image() const { return image_; }
    const std::string& directory() const { return directory_; }
    /// Of the SquashFS file, which is empty at first.
    int fd() { return file_.value().fd(); }

    /// Makes it a thin image on `base`, which is kept meanwhile. Nothing if that is being removed.
    std::optional<ThinBase> rest_on(const StoredImage& base, const Options& options);
    void drop_base() { image_.record.bases.clear(); }

    /// Writes one of its other files.
    void write(const char* suffix, std::string_view bytes) const;
    /// Puts the SquashFS file and its layer index in place.
    void commit(const ConvertResult& result);
    /// Writes the record, which supersedes any other.
    void publish();

private:
    StoredImage image_;
    const std::string directory_;
    std::optional<AtomicFile> file_;
    std::shared_ptr<ImageUse> base_use_;
    bool is_published_ = false;
};

}  // namespace brolga::parallax
