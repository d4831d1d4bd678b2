#include "parallax/pull/copy.hpp"

#include <fmt/core.h>

#include "base/log.hpp"
#include "base/text.hpp"
#include "parallax/derive/deriver.hpp"
#include "parallax/import/admission.hpp"
#include "parallax/store/evidence.hpp"

namespace brolga::parallax {

namespace {

/// Nothing for a tag, about which only its registry has the last word.
std::optional<Resolution> find(const std::string& source, const Search& search,
                               const Options& options) try {
    if (parse_source(source).kind != SourceName::Kind::registry &&
        parse_source(source).kind != SourceName::Kind::digest) {
        return std::nullopt;
    }
    Resolution found = resolve({search.interpret(source, "")}, search, options);
    if (!found.is_given() && found.query.name.kind != SourceName::Kind::digest) {
        return std::nullopt;
    }
    found.stored = found.stored ? found.stored : search.derived(found.digest);
    return found;
} catch (const ImageNotFound& missing) {
    log::debug(missing.what());
    return std::nullopt;
}

void copy_evidence(const StoredImage& image, const Store& store, const Options& options) {
    const std::string& digest = image.record.digest;
    const Evidence from(image.store, digest);
    const Evidence to(store, digest);
    std::vector<std::string> problems;
    for (const Verification& verification : from.verifications(problems)) {
        to.save(verification);
    }
    std::ranges::for_each(problems, log::warn);
    Sboms sboms = from.sboms();
    for (Sbom& sbom : sboms.list) {
        sbom.document = from.document(sbom);
    }
    if (!sboms.list.empty()) {
        const auto lease = Lease::take_for_image(
            store, digest, short_digest(digest), [] { return false; },
            lease_timing(options.variables, options.import_timeout));
        to.save(sboms);
    }
}

/// Copies the index with this digest, and any that it lists.
void copy_indexes(const std::string& digest, const Store& from, const Store& to) {
    if (const auto text = to.index(digest) ? std::nullopt : from.index(digest)) {
        for (const Descriptor& inner : parse_manifest(*text).manifests) {
            copy_indexes(inner.digest, from, to);
        }
        to.write("indexes", digest_hex(digest), *text);
    }
}

}  // namespace

std::optional<Pulled> copy_from_other_store(const std::string& source, const Options& options,
                                            PullMode mode) {
    Options others = options;
    others.stores = options.unsearched_stores;
    std::erase(others.stores, options.import_store);
    const auto found = find(source, Search(others), others);
    if (!found) {
        return std::nullopt;
    }
    const bool has_source = found->source.kind != SourceName::Kind::digest ||
                            (found->stored && found->stored->record.is_from_registry());
    if (has_source && (mode.ignore_given || mode.repair)) {
        return std::nullopt;
    }
    Search search(options);
    const auto taken =
        found->is_given() && !mode.ignore_given ? search.by_name(found->query.name) : std::nullopt;
    if (taken && taken->record.digest != found->digest) {
        if (!has_source) {
            log::warn(fmt::format("{} has another {}, which stays; to replace it, add --name {}",
                                  quote(options.import_store), quote(found->name), found->name));
        }
        return std::nullopt;
    }
    if (!found->stored) {
        if (!taken) {
            refuse_lost_image(*found);
        }
        return std::nullopt;
    }
    const StoredImage& image = *found->stored;
    const Store store = Store::create(options.import_store, options);
    if (store.is(image.store)) {
        return std::nullopt;
    }
    const bool is_new = mode.repair || !store.image(image.record.digest);
    if (is_new) {
        log::info(fmt::format("copying {} from {}", found->name, image.store.directory()));
    }
    const UsedImage copy = Deriver(store, search, options).copy(image, mode.repair);
    copy_indexes(found->digest, image.store, store);
    if (is_new) {
        copy_evidence(image, store, options);
    }
    warn_if_unverified(copy.image, found->name, options);
    const std::string& digest = store.index(found->digest) ? found->digest : image.record.digest;
    return Pulled{found->name, digest, found->named ? found->named->record.origin : digest,
                  copy.image,  is_new, copy.use};
}

}  // namespace brolga::parallax
