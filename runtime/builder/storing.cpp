#include "runtime/builder/storing.hpp"

#include <filesystem>

#include "base/atomic_file.hpp"
#include "base/log.hpp"
#include "parallax/common/sha256.hpp"
#include "parallax/oci/reference.hpp"
#include "parallax/pull/acquire.hpp"

namespace brolga::runtime {

namespace {

/// Less is converted again in a moment, and is not worth one of an image's three files.
constexpr uint64_t large_layers = 16 << 20;

std::optional<parallax::AcquiredImage> find_noted(const std::string& note,
                                                  parallax::Options options) try {
    const auto digest = read_file_if_exists(note, 100);
    options.pull = parallax::PullPolicy::never;
    options.admission = parallax::Admission::any;
    return digest ? std::optional(parallax::acquire(*digest, "", options)) : std::nullopt;
} catch (const Error& error) {
    // It has been removed since.
    parallax::throw_if_interrupted();
    log::debug(error.what());
    return std::nullopt;
}

}  // namespace

ImageStorer::ImageStorer(const BuiltImage& image, const Workspace& workspace,
                         const parallax::Options& options)
    : image_(image), workspace_(workspace), options_(options), stored_layers_(image.layers.size()) {
    while (stored_layers_ > 0 && !(stored_ = find_noted(note_for(stored_layers_), options))) {
        --stored_layers_;
    }
}

std::string ImageStorer::note_for(size_t layers) const {
    std::string chain = options_.import_store + '\n' + (image_.base ? image_.base->digest : "");
    for (size_t index = 0; index < layers; ++index) {
        chain += image_.layers[index];
    }
    return workspace_.notes() + "/" + parallax::digest_hex(parallax::sha256_digest(chain));
}

bool ImageStorer::is_large(const std::string& exported, size_t end) const {
    uint64_t bytes = 0;
    for (size_t index = stored_layers_; index < end; ++index) {
        bytes += std::filesystem::file_size(exported_layer(exported, image_.layers[index]));
    }
    return bytes >= large_layers;
}

void ImageStorer::add_layers(const std::string& exported, size_t end,
                             parallax::Derivation derivation) {
    derivation.base = stored_ ? stored_->image : image_.base;
    for (size_t index = stored_layers_; index < end; ++index) {
        derivation.layers.push_back({.path = exported_layer(exported, image_.layers[index])});
    }
    stored_ = parallax::derive(derivation, options_);
    if (is_large(exported, end)) {
        write_file_atomically(note_for(end), stored_->image.digest);
    }
    stored_layers_ = end;
}

std::string ImageStorer::store(const std::string& exported, const std::string& origin,
                               const std::vector<std::string>& names) {
    if (image_.cached_layers < image_.layers.size() && is_large(exported, image_.cached_layers)) {
        add_layers(exported, image_.cached_layers, {.origin = origin});
    }
    add_layers(exported, image_.layers.size(),
               {.config_json = image_.config_json, .origin = origin, .names = names});
    return stored_.value().image.digest;
}

}  // namespace brolga::runtime
