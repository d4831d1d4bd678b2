#include "parallax/pull/acquire.hpp"

#include <unistd.h>

#include "base/log.hpp"
#include "base/text.hpp"
#include "parallax/common/files.hpp"
#include "parallax/image_file/image_file.hpp"
#include "parallax/import/admission.hpp"
#include "parallax/import/enforce.hpp"
#include "parallax/pull/in_place.hpp"
#include "parallax/pull/obtain.hpp"

namespace brolga::parallax {

namespace {

using Kind = SourceName::Kind;

Pin protect(const std::string& digest, const Search& search, const Options& options) {
    Pin pin{Pin::State::in_registry, digest};
    for (const auto& [store, record] : search.every_platform(digest)) {
        if (options.job_may_queue) {
            mark_queued(store, record.digest, options.pin_token);
            for (const StoredBase& base : bases_of({store, record})) {
                if (base.is_elsewhere()) {
                    mark_queued(base.store, base.record.digest, options.pin_token);
                }
            }
        }
        // As for an `ImageUse`, the mark comes first.
        if (!options.job_may_queue || status_of(store.path(Store::record_file(record.digest)))) {
            pin.state = Pin::State::stored;
        }
    }
    if (const auto image = search.by_digest(digest)) {
        pin.config = parse_image_config(image->record.config);
    }
    return pin;
}

/// No node will verify what is stored already. For the rest, this only spares a wait in the queue.
void verify_early(Source& source, const Search& search, const Options& options) {
    if (!needs_signatures(source, options)) {
        return;
    }
    const std::vector<StoredImage> stored = search.every_platform(source.digest);
    for (const StoredImage& image : stored) {
        verify_source(source, image.record.digest, options);
    }
    if (!stored.empty()) {
        return;
    }
    const Manifest top = parse_manifest(source.manifest(source.digest));
    const auto ours = top.is_index ? choose_image(top.manifests, search.platform())
                                   : Descriptor{.digest = source.digest};
    try {
        if (ours && !ours->is_index()) {
            verify_source(source, ours->digest, options);
        }
    } catch (const Unreachable& error) {
        log::debug(error.what());
    }
}

/// A job runs without what `write` would have noted in the user's store.
void try_to_note(const Options& options, const std::function<void(const Store&)>& write) {
    try {
        if (!options.import_store.empty()) {
            write(Store::create(options.import_store, options));
        }
    } catch (const Error& error) {
        log::debug(error.what());
    }
}

Pin ask_source(const Resolution& resolution, const Search& search, const Options& options) {
    try {
        const std::unique_ptr<Source> source = open_resolved(resolution, options, Effort::quick);
        verify_early(*source, search, options);
        Pin pin = protect(source->digest, search, options);
        if (pin.state == Pin::State::stored) {
            // No node will import it, so this is the only chance to record where the tag points.
            try_to_note(options, [&](const Store& store) {
                record_name(resolution, *source, store, options);
            });
        }
        return pin;
    } catch (const Unreachable& error) {
        if (resolution.named && falls_back_on_stored(resolution, error, options)) {
            return protect(resolution.named->record.digest, search, options);
        }
        return {
            .state = Pin::State::unreachable, .digest = resolution.digest, .problem = error.what()};
    }
}

Pin pin_resolved(Resolution resolution, Search& search, const Options& options) {
    if (resolution.digest.empty() && resolution.named && resolution.name_is_settled) {
        resolution.digest = resolution.named->record.digest;
    }
    if (Pin pin = resolution.digest.empty() ? Pin{} : protect(resolution.digest, search, options);
        pin.state == Pin::State::stored) {
        return pin;
    }
    if (const auto image = find_in_place(resolution, options)) {
        return {.state = Pin::State::stored, .digest = image->digest, .config = image->config};
    }
    if (const auto derived =
            resolution.digest.empty() ? std::nullopt : search.derived(resolution.digest);
        derived && !options.import_store.empty()) {
        // Its base has gone, and acquiring it will repair that.
        return {.state = Pin::State::in_registry,
                .digest = resolution.digest,
                .config = parse_image_config(derived->record.config)};
    }
    if (resolution.source.kind != Kind::podman) {
        return ask_source(resolution, search, options);
    }
    if (options.import_store.empty()) {
        throw Error(
            quote(resolution.name) + " is only on this node, and there is no store to copy it to",
            "set EDF_IMAGESTORE to a directory that all nodes share");
    }
    const Pulled pulled =
        import(resolution, Store::create(options.import_store, options), search, options);
    return protect(pulled.digest, search, options);
}

Pin pin_site_image(const std::string& source, const Options& options) {
    try {
        if (can_be_site_image(source)) {
            Search search(options);
            const Resolution resolution = resolve({search.interpret(source, "")}, search, options);
            // Nothing is stored for us if the image is only for other nodes, which will judge it.
            if (resolution.stored && options.admission == Admission::verified) {
                require_verified(*resolution.stored, resolution.name);
            }
            return pin_resolved(resolution, search, options);
        }
    } catch (const ImageNotFound& missing) {
        log::debug(missing.what());
    }
    refuse_foreign_image(source, options);
}

}  // namespace

Pin pin(const std::string& source, const Options& options) {
    if (options.admission != Admission::any) {
        return pin_site_image(source, site_stores_only(options));
    }
    if (const SourceName name = parse_source(source); name.kind == Kind::file) {
        if (access(name.location.c_str(), F_OK) != 0 && errno == ENOENT) {
            throw ImageNotFound("the image file " + quote(name.location) + " does not exist");
        }
        return {.config = open_image_file(name.location).config};
    }
    Search search(options);
    Pin pin =
        pin_resolved(resolve({search.interpret(source, "")}, search, options), search, options);
    if (pin.state != Pin::State::stored && options.job_may_queue && !pin.digest.empty()) {
        // The pin waits in the store for the image, whoever imports it first.
        try_to_note(options,
                    [&](const Store& store) { mark_queued(store, pin.digest, options.pin_token); });
    }
    return pin;
}

}  // namespace brolga::parallax
