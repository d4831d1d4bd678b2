#include "parallax/store/generation.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <future>

#include "parallax/common/errors.hpp"
#include "parallax/common/files.hpp"
#include "parallax/oci/manifest.hpp"
#include "parallax/oci/reference.hpp"
#include "parallax/store/stripe_layout.hpp"

namespace brolga::parallax {

Generation::Generation(Store store, ImageRecord record, const Options& options)
    : image_{std::move(store), std::move(record)},
      directory_(image_.store.make_directory(Store::image_directory(image_.record.digest))) {
    // What a killed importer left may be what fills the disk.
    for (const std::string& name : list_directory(directory_)) {
        if (name.find(".tmp-") != std::string::npos) {
            unlink((directory_ + "/" + name).c_str());
        }
    }
    image_.record.generation = random_token();
    image_.record.converter = converter_revision;
    drop_base();
    const StripeLayout layout(directory_, options);
    const ExactModes exact;
    file_.emplace(image_.path(), image_.store.file_mode());
}

Generation::~Generation() {
    file_.reset();
    if (!is_published_) {
        for (const char* suffix : generation_suffixes) {
            unlink(image_.path(suffix).c_str());
        }
        rmdir(directory_.c_str());
    }
}

std::optional<ThinBase> Generation::rest_on(const StoredImage& base, const Options& options) {
    base_use_ = ImageUse::begin(base, {.launch = options.launch});
    if (!base_use_) {
        return std::nullopt;
    }
    const ImageRecord& top = base.record;
    ThinBase thin{.layers = summarise_config(top.config).diff_ids.size()};
    std::vector<StoredBase> bases = bases_of(base);
    bases.push_back({base.store,
                     {top.digest, top.generation, top.size, top.checksum, thin.layers, "",
                      top.is_derived ? "" : top.origin}});
    for (auto& [store, record] : bases) {
        const bool is_here = store.is(image_.store);
        record.store = is_here ? "" : store.directory();
        const std::string path = image_.store.base_file(record);
        // Relative, so that the store can be moved.
        thin.files.push_back(
            {path, is_here
                       ? fmt::format("../{}/{}.sqsh", digest_hex(record.digest), record.generation)
                       : path});
        image_.record.bases.push_back(record);
    }
    return thin;
}

void Generation::write(const char* suffix, std::string_view bytes) const {
    image_.store.write(Store::image_directory(image_.record.digest),
                       image_.record.generation + suffix, bytes);
}

void Generation::commit(const ConvertResult& result) {
    ImageRecord& record = image_.record;
    record.size = result.image_bytes;
    // One waits for the disk while the other works.
    auto checksum = std::async(std::launch::async, checksum_of, fd(), directory_);
    file_.value().commit();
    record.checksum = checksum.get();
    if (!result.index.empty()) {
        write(".layers", result.index);
    }
}

void Generation::publish() {
    throw_if_interrupted();
    // Whoever took us for dead may have removed the file, even under its final name.
    open_file(image_.path(), O_RDONLY);
    const auto& [store, record] = image_;
    auto superseded = store.image_apart_from_bases(record.digest);
    claim_bases(image_);
    store.write(Store::image_directory(record.digest), "image.json", to_json(record));
    is_published_ = true;
    if (superseded) {
        std::erase_if(superseded->bases, [&](const BaseRecord& old) {
            return std::ranges::count(image_.record.bases, old.generation,
                                      &BaseRecord::generation) > 0;
        });
        release_bases({store, *superseded});
    }
}

}  // namespace brolga::parallax
