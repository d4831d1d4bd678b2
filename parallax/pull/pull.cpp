#include "parallax/pull/pull.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "parallax/import/admission.hpp"
#include "parallax/import/enforce.hpp"
#include "parallax/registry/settings.hpp"
#include "parallax/upkeep/listing.hpp"

namespace brolga::parallax {

namespace {

/// A bare digest says nothing of where its image came from, but a name that it has does.
SourceName source_of_digest(const std::string& digest, const Search& search,
                            const Options& options) {
    for (const Store& store : search.stores()) {
        const Listing listing = list_store(store);
        std::vector<NameRecord> names = select(listing, digest, options.variables).names;
        // An image whose file is cut short or has gone is not listed.
        std::copy_if(listing.loose_names.begin(), listing.loose_names.end(),
                     std::back_inserter(names),
                     [&](const NameRecord& name) { return name.digest == digest; });
        for (const NameRecord& name : names) {
            if (const SourceName origin = parse_source(name.origin);
                origin.kind != SourceName::Kind::digest) {
                return origin;
            }
        }
    }
    if (search.by_digest(digest)) {
        throw Error(
            fmt::format("{} is stored, but has no name that says where it came from", digest),
            "put the repository before it, as REGISTRY/NAME@sha256:...");
    }
    return parse_source(digest);
}

/// True if the registry must be asked even about a stored image, for the policy's sake.
bool needs_verifying(const Resolution& resolution, const Options& options) {
    if (!resolution.is_remote() || options.pull != PullPolicy::always) {
        return false;
    }
    const Policy policy = policy_for(options);
    const auto names =
        RegistriesConf::load(options.variables).candidates(resolution.source.reference);
    return std::any_of(names.begin(), names.end(), [&](const Reference& name) {
        return !policy.rule(identity_of(name)).accepts_anything();
    });
}

}  // namespace

Pulled pull(const std::string& source, const Options& options, PullMode mode) {
    Search search(options);
    Resolution resolution =
        resolve({search.interpret(source, ""), "", mode.ignore_given}, search, options);
    const auto found = mode.repair ? std::nullopt : use_stored(resolution, options);
    if (found && !needs_verifying(resolution, options)) {
        // Asked for by digest, it must outlast the tag under which it happens to be stored.
        const Store& store = found->image.store;
        if (!resolution.query.name.reference.digest.empty() &&
            store.directory() == options.import_store && !store.name(found->name)) {
            store.set_name({found->name, found->digest, found->name});
        }
        return *found;
    }
    refuse_forbidden_pull(resolution, options);
    if (options.import_store.empty()) {
        throw Error("there is no store to import into",
                    "give --store DIR, or set EDF_IMAGESTORE to a directory");
    }
    if (mode.repair && resolution.query.name.kind == SourceName::Kind::digest &&
        !search.derived(resolution.digest)) {
        resolution.source = source_of_digest(resolution.digest, search, options);
    }
    Pulled pulled = import(resolution, Store::create(options.import_store, options), search,
                           options, {.repair = mode.repair, .renew_sboms = true});
    warn_if_unverified(pulled.image, pulled.name, options);
    return pulled;
}

std::optional<Pulled> repair_if_needed(const std::string& source, const Options& options) {
    const Search search(options);
    const Resolution found = resolve({search.interpret(source, "")}, search, options);
    if (found.stored || found.digest.empty() || !search.derived(found.digest)) {
        return std::nullopt;
    }
    return pull(source, options);
}

}  // namespace brolga::parallax
