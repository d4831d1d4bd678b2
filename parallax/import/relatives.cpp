#include "parallax/import/relatives.hpp"

#include <unistd.h>

#include <algorithm>
#include <filesystem>

#include "base/log.hpp"
#include "parallax/common/files.hpp"
#include "parallax/squashfs/compressor.hpp"

namespace brolga::parallax {

namespace {

constexpr size_t max_relatives_compared = 64;
constexpr size_t max_layer_index_bytes = size_t{2} << 30;
/// Beside so much more, a base saves little. It would use up one of the three files that later
/// images on top of this one can have.
constexpr uint64_t max_growth = 10;

/// The start of the entries in "bases" for images that are built on the same first layer.
std::string entry_prefix(const std::vector<std::string>& diff_ids) {
    return digest_hex(diff_ids.at(0)) + ",";
}

/// The newest first.
std::vector<std::string> enlisted_digests(const Store& store, const std::string& prefix) {
    std::vector<std::pair<time_t, std::string> > entries;
    for (const std::string& name : list_directory(store.path("bases"))) {
        if (const auto status =
                name.starts_with(prefix) ? status_of(store.path("bases/" + name)) : std::nullopt) {
            entries.emplace_back(status->st_mtime, "sha256:" + name.substr(prefix.size()));
        }
    }
    std::sort(entries.rbegin(), entries.rend());
    std::vector<std::string> digests;
    for (size_t index = 0; index < std::min(entries.size(), max_relatives_compared); ++index) {
        digests.push_back(entries[index].second);
    }
    return digests;
}

}  // namespace

bool wants_flat_images(const Store& store, const Options& options) {
    return std::ranges::any_of(options.store_kinds, [&](const auto& each) {
        std::error_code ignored;
        return each.second == StoreKind::site &&
               std::filesystem::equivalent(each.first, store.directory(), ignored);
    });
}

Relatives::Relatives(const StoredImage& image, const Search& search, const Options& options)
    : image_(image),
      options_(options),
      diff_ids_(summarise_config(image.record.config).diff_ids),
      layers_(parse_manifest(image.record.manifest).layers) {
    for (const Store& store : search.stores()) {
        // Blocks are taken unread, on the word of a diff ID that any image may claim. Nor should
        // what a user imports depend on a colleague, who may take the store away.
        if (diff_ids_.empty() || options.kind_of(store.directory()) == StoreKind::added ||
            !may_lend_blocks(store, image.store, options)) {
            continue;
        }
        try {
            for (const std::string& digest : enlisted_digests(store, entry_prefix(diff_ids_))) {
                consider(store, digest);
            }
        } catch (const Error& error) {
            log::debug(error.what());
        }
    }
}

void Relatives::consider(const Store& store, const std::string& digest) {
    const auto record =
        considered_.insert(store.path(digest)).second ? store.image(digest) : std::nullopt;
    if (!record || record->may_hold_foreign_bytes() ||
        compressor_of(store.image_file(*record)) != options_.conversion.compressor) {
        return;
    }
    const std::vector<std::string> ids = summarise_config(record->config).diff_ids;
    const std::vector<Descriptor> layers = parse_manifest(record->manifest).layers;
    size_t shared = 0;
    while (shared < std::min({ids.size(), layers.size(), diff_ids_.size(), layers_.size()}) &&
           ids[shared] == diff_ids_[shared] && layers[shared].estargz == layers_[shared].estargz) {
        ++shared;
    }
    candidates_.push_back({{store, *record}, shared, shared == ids.size()});
    // However many rebuilds have come since, their base is still found.
    for (const BaseRecord& base : record->bases) {
        if (base.store.empty() && !record->is_derived) {
            consider(store, base.digest);
        }
    }
}

std::optional<StoredImage> Relatives::best_base() const {
    if (wants_flat_images(image_.store, options_)) {
        return std::nullopt;
    }
    const Candidate* best = nullptr;
    for (const Candidate& each : candidates_) {
        const ImageRecord& record = each.image.record;
        // Two images that rested on each other could never be removed.
        const bool is_circular =
            record.digest == image_.record.digest ||
            std::any_of(record.bases.begin(), record.bases.end(), [&](const BaseRecord& base) {
                return base.digest == image_.record.digest;
            });
        // Of equals, the one with the fewest files.
        const bool is_better =
            best == nullptr || std::pair(each.shared_layers, best->image.record.bases.size()) >
                                   std::pair(best->shared_layers, record.bases.size());
        // A derived image's lower layers were taken on trust, from wherever its maker chose.
        if (each.has_no_others && !record.is_derived && is_better && !is_circular &&
            can_be_base(each.image, image_.store, options_)) {
            best = &each;
        }
    }
    uint64_t below = 0;
    uint64_t above = 0;
    for (size_t position = 0; best != nullptr && position < layers_.size(); ++position) {
        (position < best->shared_layers ? below : above) += layers_[position].size;
    }
    return best != nullptr && above / max_growth < below ? std::optional(best->image)
                                                         : std::nullopt;
}

void Relatives::offer_blocks(ConvertRequest& request) {
    const size_t below = request.base ? request.base->layers : 0;
    const StoredImage* best = nullptr;
    size_t most = 0;
    for (const auto& [image, shared, has_no_others] : candidates_) {
        // A thin image's file and index have only the layers above its base.
        const size_t first =
            std::max(below, image.record.bases.empty() ? 0 : image.record.bases.back().layers);
        if (shared > first + most && access(image.path(".layers").c_str(), R_OK) == 0) {
            most = shared - first;
            best = &image;
        }
    }
    request.relative.reset();
    if (best != nullptr) {
        use_.emplace(*best, Options{.launch = options_.launch});
        request.relative = {
            best->path(),
            read_file_if_exists(best->path(".layers"), max_layer_index_bytes).value_or("")};
    }
}

void Relatives::enlist(const StoredImage& image) {
    const auto& [store, record] = image;
    if (const auto diff_ids = summarise_config(record.config).diff_ids; !diff_ids.empty()) {
        touch(store.make_directory("bases") + "/" + entry_prefix(diff_ids) +
                  digest_hex(record.digest),
              store.file_mode());
    }
}

}  // namespace brolga::parallax
