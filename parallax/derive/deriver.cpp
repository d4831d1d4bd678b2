#include "parallax/derive/deriver.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sqfs/super.h>

#include <algorithm>

#include "base/log.hpp"
#include "parallax/common/file_io.hpp"
#include "parallax/convert/convert.hpp"
#include "parallax/derive/outline.hpp"
#include "parallax/derive/own_layers.hpp"
#include "parallax/image_file/image_file.hpp"
#include "parallax/import/enforce.hpp"
#include "parallax/import/open_source.hpp"
#include "parallax/import/relatives.hpp"
#include "parallax/import/source_image.hpp"
#include "parallax/squashfs/compressor.hpp"

namespace brolga::parallax {

namespace {

/// Layers on a base on which they may rest, or on nothing.
class LayeredImage final : public NewImage {
public:
    LayeredImage(ImageRecord record, std::optional<UsedImage> base, std::vector<Layer> layers,
                 std::string outlines, Options options)
        : record_(std::move(record)),
          base_(std::move(base)),
          layers_(std::move(layers)),
          outlines_(std::move(outlines)),
          options_(std::move(options)) {
        Compressor& compressor = options_.conversion.compressor;
        if (base_) {
            compressor = compressor_of(base_->image.path()).value_or(compressor);
        }
    }

    const std::string& name() const override { return record_.origin; }
    const std::string& digest() const override { return record_.digest; }
    ImageRecord record() override { return record_; }

    ConvertResult write(Generation& generation, const Search* search) override {
        // The layer index must be readable later by the compressor alone.
        ConvertRequest request{.layers = layers_,
                               .config_json = record_.config,
                               .settings = {.compressor = options_.conversion.compressor,
                                            .threads = options_.conversion.threads},
                               .keep_hidden_data = true,
                               .spool_directory = options_.temporary_directory(),
                               .cancel = &interrupted};
        if (base_) {
            request.base = generation.rest_on(base_->image, options_);
            if (!request.base) {
                throw Error(
                    "the base " + short_digest(base_->image.record.digest) + " is being removed",
                    "try again");
            }
        }
        std::optional<Relatives> relatives;
        if (search != nullptr) {
            relatives.emplace(generation.image(), *search, options_).offer_blocks(request);
        }
        ConvertResult result = convert(request, generation.fd());
        generation.write(".outlines", outlines_);
        return result;
    }

private:
    const ImageRecord record_;
    const std::optional<UsedImage> base_;
    const std::vector<Layer> layers_;
    const std::string outlines_;
    Options options_;
};

/// An image again, in one file.
class FlatCopy final : public NewImage {
public:
    FlatCopy(const StoredImage& image, const ConvertSettings& settings)
        : image_(image), settings_(settings) {}

    const std::string& name() const override { return image_.record.origin; }
    const std::string& digest() const override { return image_.record.digest; }
    ImageRecord record() override {
        ImageRecord record = image_.record;
        if (record.is_derived) {
            // Its layers can no longer be told apart, and no source has them.
            record.is_derived = false;
            record.origin.clear();
        }
        return record;
    }

    ConvertResult write(Generation& generation, const Search* /*search*/) override {
        log::info("making a flat copy of " + short_digest(digest()));
        // A new checksum would hide the damage for good.
        if (const std::string damage = damage_in(image_); !damage.empty()) {
            throw Error(damage, "repair it with \"brolga pull --force NAME\"");
        }
        return rewrite_image_file({.path = image_.path()}, image_.record.config, generation.fd(),
                                  settings_, &interrupted);
    }

private:
    const StoredImage& image_;
    const ConvertSettings& settings_;
};

bool has_usual_block_size(const std::string& path) {
    sqfs_super_t super{};
    read_up_to(open_file(path, O_RDONLY).get(), 0, reinterpret_cast<char*>(&super), sizeof(super),
               path);
    return le32toh(super.block_size) == ConvertSettings().block_size;
}

std::optional<StoredImage> whole_image(const Store& store, const std::string& digest) {
    const auto record = store.image(digest);
    return record ? std::optional(StoredImage{store, *record}) : std::nullopt;
}

}  // namespace

Deriver::Deriver(Store store, Search& search, const Options& options)
    : store_(std::move(store)), search_(search), options_(options) {
    search_.refresh(store_);
}

UsedImage Deriver::store_once(NewImage& image, bool supersede,
                              const std::function<std::optional<StoredImage>()>& find) {
    std::optional<UsedImage> found;
    const auto is_stored = [&] {
        search_.refresh(store_, image.digest());
        const auto stored = find();
        const auto use = stored ? ImageUse::begin(*stored, options_) : nullptr;
        found = stored && use ? std::optional(UsedImage{*stored, use}) : std::nullopt;
        return found.has_value();
    };
    const auto published = publish(image, store_, search_, options_, {is_stored, supersede});
    return published ? UsedImage{published->image, published->use} : found.value();
}

UsedImage Deriver::import_base(Source& source, bool supersede) {
    SourceImage image(source, options_);
    const Verification verification = verify_source(source, image.digest(), options_);
    UsedImage stored = store_once(image, supersede, [&] {
        return supersede ? std::nullopt : search_.by_digest(image.digest());
    });
    if (stored.image.store.is(store_)) {
        Evidence(store_, image.digest()).save(verification);
    }
    return stored;
}

UsedImage Deriver::import_again(const BaseRecord& base, bool supersede) try {
    if (base.origin.empty() || base.origin.starts_with("build:")) {
        throw ImageNotFound("it was built or saved, so it exists nowhere else",
                            "build or save both images again");
    }
    const SourceName origin = parse_source(base.origin);
    if (origin.kind == SourceName::Kind::registry && options_.pull == PullPolicy::never) {
        throw ImageNotFound("the pull policy is \"never\"",
                            "repair the image with \"brolga pull NAME\"");
    }
    log::info(
        fmt::format("importing the base {} again from {}", short_digest(base.digest), base.origin));
    check_local_source(origin, options_);
    return import_base(*open_source(origin, base.digest, options_, Effort::patient), supersede);
} catch (const ImageNotFound& missing) {
    throw Error(
        fmt::format(
            "the image rests on {}, which is gone or damaged and cannot be imported again: {}",
            short_digest(base.digest), missing.what()),
        base.origin.empty() || options_.pull == PullPolicy::never
            ? missing.hint()
            : "pull an image with that digest from anywhere, and try again");
}

std::optional<UsedImage> Deriver::base_of(const StoredImage& image, bool distrust) {
    if (image.record.bases.empty()) {
        return std::nullopt;
    }
    const BaseRecord& base = image.record.bases.back();
    std::vector<Store> stores = search_.stores();
    // Its store may be one that this user does not search.
    for (const StoredBase& each : bases_of(image)) {
        stores.push_back(each.store);
    }
    bool is_damaged = false;
    std::optional<StoredImage> derived;
    for (const Store& store : stores) {
        const auto stored = whole_image(store, base.digest);
        const auto use = stored ? ImageUse::begin(*stored, options_) : nullptr;
        if (stored && use && (!distrust || damage_in(*stored).empty())) {
            return UsedImage{*stored, use};
        }
        is_damaged = is_damaged || use;
        if (const auto record = store.image_apart_from_bases(base.digest);
            record && record->is_derived) {
            derived = StoredImage{store, *record};
        }
    }
    return derived ? repair(*derived, distrust) : import_again(base, is_damaged);
}

bool Deriver::can_rest_on(const StoredImage& image) const {
    return can_be_base(image, store_, options_) && has_usual_block_size(image.path()) &&
           (!is_copying_ || image.store.is(store_) ||
            options_.is_site_store(image.store.directory()));
}

UsedImage Deriver::flatten(const StoredImage& image) {
    FlatCopy copy(image, options_.conversion);
    return store_once(copy, true, [&] {
        const auto ours = whole_image(store_, copy.digest());
        return ours && can_rest_on(*ours) &&
                       (!image.record.is_derived || ours->record.bases.empty())
                   ? ours
                   : std::nullopt;
    });
}

UsedImage Deriver::add_layers(std::optional<UsedImage> base, std::vector<Layer> layers,
                              const Describe& describe, bool supersede) {
    const auto new_layers = static_cast<long>(layers.size());
    std::vector<UsedImage> absorbed;
    while (base && base->image.record.is_derived && !can_rest_on(base->image)) {
        const std::vector<Layer> lower = layers_in_own_file(base->image);
        layers.insert(layers.begin(), lower.begin(), lower.end());
        base = base_of(absorbed.emplace_back(*base).image, false);
    }
    if (base && !can_rest_on(base->image)) {
        base = flatten(base->image);
    }
    Encoder outlines;
    std::vector<Descriptor> tars;
    for (Layer& layer : layers) {
        try {
            layer.diff_id =
                tars.emplace_back(write_outline(layer, options_.conversion.limits, outlines))
                    .digest;
        } catch (const BadInput& fault) {
            throw Error(fmt::format("a new layer is refused: {}", fault.what()), fault.hint());
        }
    }
    ImageRecord record = describe({tars.end() - new_layers, tars.end()});
    const std::string digest = record.digest;
    LayeredImage image(std::move(record), std::move(base), std::move(layers), outlines.finish(),
                       options_);
    return store_once(image, supersede,
                      [&] { return supersede ? std::nullopt : whole_image(store_, digest); });
}

UsedImage Deriver::repair(const StoredImage& image, bool distrust) {
    const RunningMark mark(image.store, image.record.digest, {.launch = options_.launch});
    return add_layers(
        base_of(image, distrust), layers_in_own_file(image),
        [&](const std::vector<Descriptor>&) { return image.record; }, distrust);
}

UsedImage Deriver::copy(const StoredImage& image, bool supersede) {
    is_copying_ = true;
    const auto ours = supersede ? std::nullopt : whole_image(store_, image.record.digest);
    if (const auto use = ours ? ImageUse::begin(*ours, options_) : nullptr; ours && use) {
        return {*ours, use};
    }
    if (image.record.is_derived &&
        (image.record.bases.empty() || !wants_flat_images(store_, options_))) {
        return repair(image, supersede);
    }
    const auto use =
        whole_image(image.store, image.record.digest) ? ImageUse::begin(image, options_) : nullptr;
    if (!use && !image.record.is_derived) {
        throw Error(short_digest(image.record.digest) + " is being removed", "pull it again");
    }
    const UsedImage whole = use ? UsedImage{image, use} : repair(image, false);
    if (supersede) {
        FlatCopy fresh(whole.image, options_.conversion);
        return store_once(fresh, true, [] { return std::nullopt; });
    }
    return flatten(whole.image);
}

}  // namespace brolga::parallax
