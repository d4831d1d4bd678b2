#include "parallax/derive/derive.hpp"

#include <algorithm>
#include <filesystem>

#include "base/log.hpp"
#include "parallax/common/errors.hpp"
#include "parallax/common/json.hpp"
#include "parallax/common/sha256.hpp"
#include "parallax/derive/deriver.hpp"
#include "parallax/derive/own_layers.hpp"
#include "parallax/import/admission.hpp"
#include "parallax/import/open_source.hpp"
#include "parallax/store/given_names.hpp"
#include "parallax/store/key_names.hpp"

namespace brolga::parallax {

namespace {

/// Nothing for a file that is in no store.
std::optional<StoredImage> stored_form(const Image& image, const Options& options) {
    std::filesystem::path directory = image.path;
    for (int level = 0; level < 4; ++level) {
        directory = directory.parent_path();
    }
    const auto store = image.digest.empty() ? std::nullopt : Store::open(directory, options);
    const auto record = store ? store->image(image.digest) : std::nullopt;
    return store && record ? std::optional(StoredImage{*store, *record}) : std::nullopt;
}

UsedImage use_base(const Image& base, Deriver& deriver, const Search& search,
                   const Options& options) {
    const auto stored = stored_form(base, options);
    if (const auto use = stored ? ImageUse::begin(*stored, options) : nullptr; stored && use) {
        return {*stored, use};
    }
    if (const auto derived = base.digest.empty() ? std::nullopt : search.derived(base.digest)) {
        return deriver.repair(*derived, false);
    }
    return deriver.import_base(*open_source({.kind = SourceName::Kind::file, .location = base.path},
                                            "", options, Effort::patient));
}

/// Podman refuses an image whose history does not account for each of its layers.
void fit_history(Json& config, size_t layers, size_t new_layers) {
    const Json& history = member(config, "history");
    const size_t told = std::count_if(history.begin(), history.end(), [](const Json& step) {
        return member(step, "empty_layer") != true;
    });
    if (told + new_layers == layers) {
        for (size_t count = 0; count < new_layers; ++count) {
            config["history"].push_back({{"created_by", "brolga"}});
        }
    } else if (told != layers) {
        config.erase("history");
    }
}

std::string complete_config(const std::string& text, const std::vector<std::string>& diff_ids,
                            size_t new_layers) {
    parse_image_config(text);
    return read_json(text, "the image's configuration", [&](Json config) {
        config.emplace("os", "linux");
        config.emplace("architecture", parse_platform("").architecture);
        config["rootfs"] = {{"type", "layers"}, {"diff_ids", diff_ids}};
        fit_history(config, diff_ids.size(), new_layers);
        return config.dump();
    });
}

ImageRecord describe(const Derivation& derivation, const std::optional<UsedImage>& base,
                     const std::vector<Descriptor>& tars) {
    ImageRecord record{.config = "{}", .origin = derivation.origin, .is_derived = true};
    std::vector<Descriptor> layers;
    std::vector<std::string> diff_ids;
    if (base) {
        record.config = base->image.record.config;
        record.ancestor = imported_ancestor(base->image);
        layers = parse_manifest(base->image.record.manifest).layers;
        diff_ids = summarise_config(record.config).diff_ids;
    }
    for (Descriptor& layer : layers) {
        layer.media_type = oci_layer_type(layer.media_type);
    }
    for (const Descriptor& tar : tars) {
        layers.push_back(tar);
        diff_ids.push_back(tar.digest);
    }
    record.config =
        complete_config(derivation.config_json.empty() ? record.config : derivation.config_json,
                        diff_ids, tars.size());
    record.manifest = manifest_json(
        {.digest = sha256_digest(record.config), .size = record.config.size()}, layers);
    // It must be within the limits that its readers keep.
    parse_manifest(record.manifest);
    record.digest = sha256_digest(record.manifest);
    record.platform = summarise_config(record.config).platform.str();
    return record;
}

Store store_to_write(const Options& options) {
    if (options.import_store.empty()) {
        throw Error("there is no store to put the image in",
                    "set EDF_IMAGESTORE to a directory that all nodes share");
    }
    return Store::create(options.import_store, options);
}

}  // namespace

AcquiredImage derive(const Derivation& derivation, const Options& options) {
    std::for_each(derivation.names.begin(), derivation.names.end(), checked_given_name);
    const std::string key_name = derivation.key.empty() ? "" : name_for_key(derivation.key);
    const Store store = store_to_write(options);
    Search search(options);
    Deriver deriver(store, search, options);
    const auto base = derivation.base
                          ? std::optional(use_base(*derivation.base, deriver, search, options))
                          : std::nullopt;
    std::vector<Layer> layers;
    layers.reserve(derivation.layers.size());
    for (const NewLayer& layer : derivation.layers) {
        layers.push_back(
            {.open = [&layer] { return open_file_stream(layer.path, layer.offset, layer.size); }});
    }
    // With nothing changed it may be the base itself, which must not come to rest on itself.
    const bool is_base = base && layers.empty() &&
                         describe(derivation, base, {}).digest == base->image.record.digest;
    const UsedImage made =
        base && is_base
            ? *base
            : deriver.add_layers(base, std::move(layers), [&](const std::vector<Descriptor>& tars) {
                  return describe(derivation, base, tars);
              });

    const std::string& digest = made.image.record.digest;
    std::string name = key_name.empty() ? digest : key_name;
    if (!key_name.empty()) {
        store.set_name({key_name, digest, digest});
    }
    for (const std::string& given : derivation.names) {
        name = give_name(store, given, digest, digest, options);
    }
    warn_if_unverified(made.image, name, options);
    return acquired(made.image, name, made.use);
}

std::optional<AcquiredImage> find_derived(const std::string& key, const Options& options) {
    const std::string name = name_for_key(key);
    Search search(options);
    std::optional<StoredImage> broken;
    for (const Store& store : search.stores()) {
        store.refresh();
        const auto record = store.name(name);
        if (!record) {
            continue;
        }
        const auto stored = search.by_digest(record->digest);
        if (const auto use = stored ? ImageUse::begin(*stored, options) : nullptr; stored && use) {
            return acquired(*stored, name, use);
        }
        broken = broken ? broken : search.derived(record->digest);
    }
    try {
        if (broken) {
            const UsedImage repaired =
                Deriver(store_to_write(options), search, options).repair(*broken, false);
            return acquired(repaired.image, name, repaired.use);
        }
    } catch (const Error& error) {
        // The caller can derive it again.
        throw_if_interrupted();
        log::debug(error.what());
    }
    return std::nullopt;
}

std::string config_json_of(const Image& image, const Options& options) {
    const auto stored = stored_form(image, options);
    return stored ? stored->record.config : image_config_json(image.config);
}

}  // namespace brolga::parallax
