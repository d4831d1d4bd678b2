#include "parallax/store/given_names.hpp"

#include "base/error.hpp"
#include "base/text.hpp"
#include "parallax/oci/reference.hpp"
#include "parallax/store/neighbours.hpp"

namespace brolga::parallax {

std::string checked_given_name(const std::string& name) {
    const SourceName parsed = parse_source(name);
    if (parsed.kind != SourceName::Kind::registry || !parsed.reference.digest.empty() ||
        !parsed.reference.user.empty()) {
        throw Error(quote(name) + " cannot be given to an image",
                    "use a name such as \"pytorch\" or \"team/app:2.1\"");
    }
    return parsed.str();
}

std::string give_name(const Store& store, const std::string& name, const std::string& digest,
                      const std::string& origin, const Options& options) {
    const NameRecord record{checked_given_name(name), digest, origin, true};
    const Neighbours neighbours(store, options);
    const auto old = store.name(record.name);
    if (!old || to_json(*old) != to_json(record)) {
        store.set_name(record);
    }
    if (old && old->digest != digest) {
        neighbours.retract(*old);
    }
    neighbours.announce(record);
    return record.name;
}

}  // namespace brolga::parallax
