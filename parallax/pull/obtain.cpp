#include "parallax/pull/obtain.hpp"

#include <fmt/core.h>

#include "base/log.hpp"
#include "base/text.hpp"
#include "parallax/common/sha256.hpp"
#include "parallax/derive/deriver.hpp"
#include "parallax/import/enforce.hpp"
#include "parallax/import/open_source.hpp"
#include "parallax/import/publish.hpp"
#include "parallax/import/source_image.hpp"
#include "parallax/store/lease.hpp"

namespace brolga::parallax {

namespace {

/// So that a large job asks the registry only once. Null if the image has been `found` meanwhile.
std::unique_ptr<Lease> take_turn_to_ask(Resolution& resolution, std::optional<Pulled>& found,
                                        const Store& store, Search& search,
                                        const Options& options) {
    const std::string question =
        (resolution.digest.empty() ? resolution.source.str() : resolution.digest) + " " +
        search.platform().str();
    const auto done = [&] {
        search.refresh(store);
        resolution = resolve(resolution.query, search, options);
        return (found = use_stored(resolution, options)).has_value();
    };
    return Lease::take(store, "ask-" + digest_hex(sha256_digest(question)),
                       "import " + resolution.name, done,
                       lease_timing(options.variables, options.import_timeout));
}

/// Stores an image's SBOMs beside it. A fault is only a warning.
void keep_sboms(const SourceImage& image, const Store& store, std::unique_ptr<Lease> lease,
                const Options& options) {
    const std::string& name = image.source().name;
    const Sboms sboms = find_sboms(image.source(), image.digest(), image.indexes());
    for (const std::string& problem : sboms.problems) {
        log::warn(fmt::format("{}: {}", name, problem));
    }
    try {
        // Without it, gc could take a document that is not listed yet for a stray.
        if (!lease && !sboms.list.empty()) {
            lease = Lease::take_for_image(
                store, image.digest(), name, [] { return false; },
                lease_timing(options.variables, options.import_timeout));
        }
        Evidence(store, image.digest()).save(sboms);
    } catch (const SystemError& error) {
        log::warn(fmt::format("cannot keep the SBOM of {}: {}", name, error.what()));
    }
}

Pulled import_from(Source& source, const Resolution& resolution, const Store& store, Search& search,
                   const Options& options, ImportMode mode) {
    SourceImage image(source, options);
    const Verification verification = verify_source(source, image.digest(), options);
    std::optional<StoredImage> stored;
    std::shared_ptr<ImageUse> use;
    const auto is_stored = [&] {
        search.refresh(store, image.digest());
        stored = mode.repair ? std::nullopt : search.by_digest(image.digest());
        return stored && (use = ImageUse::begin(*stored, options));
    };
    // Under a second lease, because several names may mean one image.
    auto published = publish(image, store, search, options, {is_stored, mode.repair});
    Pulled pulled{resolution.is_given() ? resolution.name : source.name,
                  source.digest,
                  source.name,
                  published ? published->image : stored.value(),
                  published.has_value(),
                  published ? published->use : use};
    const bool is_here = pulled.image.store.directory() == store.directory();
    const Evidence evidence(store, image.digest());
    if (mode.repair) {
        evidence.remove_damaged();
    }
    if (is_here) {
        evidence.save(verification);
    }
    image.save_indexes(store);
    record_name(resolution, source, store, options);
    if (is_here && (published || mode.renew_sboms)) {
        keep_sboms(image, store, published ? std::move(published->lease) : nullptr, options);
    }
    return pulled;
}

}  // namespace

std::optional<Pulled> use_stored(const Resolution& resolution, const Options& options) {
    const auto& named = resolution.named;
    const auto use = resolution.stored ? ImageUse::begin(*resolution.stored, options) : nullptr;
    if (!resolution.stored || !use) {
        return std::nullopt;
    }
    return Pulled{resolution.name,
                  named ? named->record.digest : resolution.digest,
                  named ? named->record.origin : resolution.name,
                  *resolution.stored,
                  false,
                  use};
}

void refuse_forbidden_pull(const Resolution& resolution, const Options& options) {
    if (resolution.is_remote() && options.pull == PullPolicy::never) {
        throw ImageNotFound(
            fmt::format("no store has {} for {}, and the pull policy is \"never\"",
                        quote(resolution.name), parse_platform(options.platform).str()),
            "import it first with \"brolga pull\"; searched: " + joined(options.stores, ", "));
    }
}

void refuse_lost_image(const Resolution& resolution) {
    if (resolution.named && resolution.is_given() && !resolution.named->image &&
        resolution.source.kind == SourceName::Kind::digest) {
        throw ImageNotFound(
            fmt::format("no store has the files of {} ({}), which may have been purged, and it has "
                        "no source to be imported from",
                        quote(resolution.name), short_digest(resolution.digest)),
            "build or save it again, or pull a copy that you have pushed");
    }
}

std::unique_ptr<Source> open_resolved(const Resolution& resolution, const Options& options,
                                      Effort effort) {
    refuse_lost_image(resolution);
    refuse_forbidden_pull(resolution, options);
    check_local_source(resolution.source, options);
    return open_source(resolution.source, resolution.digest, options, effort);
}

bool falls_back_on_stored(const Resolution& resolution, const Unreachable& error,
                          const Options& options) {
    const bool does =
        resolution.named && resolution.digest.empty() && options.pull == PullPolicy::newer;
    if (does) {
        log::warn(fmt::format("{}; using the stored image", error.what()));
    }
    return does;
}

void record_name(const Resolution& resolution, const Source& source, const Store& store,
                 const Options& options) {
    const Query& query = resolution.query;
    if (query.name.kind == SourceName::Kind::digest || resolution.is_given()) {
        return;
    }
    const auto old = store.name(source.name);
    const std::string origin = resolution.podman_origin.value_or(source.name);
    if (old && (old->given || (old->digest == source.digest && old->origin == origin))) {
        return;
    }
    if (old && !query.pinned_digest.empty() && query.name.reference.digest.empty()) {
        // A job that has waited in the queue must not move the tag back.
        try {
            if (open_source(resolution.source, "", options, Effort::quick)->digest !=
                source.digest) {
                return;
            }
        } catch (const Error& error) {
            log::debug(error.what());
            return;
        }
    }
    store.set_name({source.name, source.digest, origin});
}

Pulled import(Resolution resolution, const Store& store, Search& search, const Options& options,
              ImportMode mode) {
    std::optional<Pulled> found;
    std::unique_ptr<Lease> turn;
    const bool is_missing = !mode.repair && !resolution.stored;
    if (is_missing && (!resolution.digest.empty() ||
                       (resolution.is_remote() && options.pull == PullPolicy::missing))) {
        turn = take_turn_to_ask(resolution, found, store, search, options);
    }
    if (found) {
        return *found;
    }
    if (const auto derived = resolution.digest.empty() || resolution.is_remote()
                                 ? std::nullopt
                                 : search.derived(resolution.digest)) {
        const auto [image, use] = Deriver(store, search, options).repair(*derived, mode.repair);
        return {resolution.name, resolution.digest, resolution.digest, image, true, use};
    }
    std::unique_ptr<Source> source;
    try {
        source = open_resolved(resolution, options, Effort::patient);
    } catch (const Unreachable& error) {
        resolution.stored = resolution.named ? resolution.named->image : std::nullopt;
        if (resolution.stored && falls_back_on_stored(resolution, error, options) &&
            (found = use_stored(resolution, options))) {
            return *found;
        }
        throw;
    }
    return import_from(*source, resolution, store, search, options, mode);
}

}  // namespace brolga::parallax
