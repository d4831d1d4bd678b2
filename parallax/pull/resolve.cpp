#include "parallax/pull/resolve.hpp"

#include "parallax/source/local_source.hpp"

namespace brolga::parallax {

namespace {

using Kind = SourceName::Kind;

void look_up_name(Resolution& result, const Search& search, const Options& options) {
    const SourceName& asked = result.query.name;
    result.named = asked.kind == Kind::digest ? std::nullopt : search.by_name(asked);
    if (asked.kind == Kind::podman) {
        result.podman_origin = podman_image_source(asked.location, options);
    }
    if (!result.named || (result.is_given() && result.query.ignore_given)) {
        result.named.reset();
        return;
    }
    const NameRecord& record = result.named->record;
    result.name = record.name;
    if (record.given) {
        result.digest = result.digest.empty() ? record.digest : result.digest;
        result.source = parse_source(record.origin);
        result.name_is_settled = true;
    } else if (result.podman_origin) {
        // Podman's storage is on one node. On the others, the stored copy is all there is.
        result.name_is_settled =
            *result.podman_origin == record.origin ||
            (result.podman_origin->empty() && options.pull != PullPolicy::always);
    } else {
        result.name_is_settled = result.is_remote() && (options.pull == PullPolicy::missing ||
                                                        options.pull == PullPolicy::never);
    }
}

}  // namespace

Resolution resolve(const Query& query, const Search& search, const Options& options) {
    const SourceName& asked = query.name;
    Resolution result{query, asked, asked.str(),
                      !query.pinned_digest.empty() ? query.pinned_digest
                      : asked.kind == Kind::digest ? asked.location
                                                   : asked.reference.digest};
    result.stored = result.digest.empty() ? std::nullopt : search.by_digest(result.digest);
    if (!result.stored) {
        look_up_name(result, search, options);
        if (result.named && result.name_is_settled &&
            (result.digest.empty() || result.digest == result.named->record.digest)) {
            result.stored = result.named->image;
        }
    }
    return result;
}

}  // namespace brolga::parallax
