#include "parallax/store/given_names.hpp"

#include "base/error.hpp"
#include "base/log.hpp"
#include "base/text.hpp"
#include "parallax/common/files.hpp"
#include "parallax/common/sha256.hpp"
#include "parallax/oci/reference.hpp"
#include "parallax/store/marks.hpp"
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
        if (remember_former_name(store, *old)) {
            // This counts as a use, so that its grace period starts now.
            const RunningMark use(store, old->digest);
        }
    }
    neighbours.announce(record);
    return record.name;
}

bool remember_former_name(const Store& store, const NameRecord& name) try {
    if (const auto record = store.image_apart_from_bases(name.digest);
        name.given && record && record->is_derived) {
        store.write(Store::image_directory(name.digest),
                    digest_hex(sha256_digest(name.name)) + ".name", name.name);
        return true;
    }
    return false;
} catch (const SystemError& error) {
    // A full disk must not keep a name from being removed.
    log::debug(error.what());
    return false;
}

std::vector<std::string> former_names(const Store& store, const std::string& digest) {
    const std::string directory = store.path(Store::image_directory(digest) + "/");
    std::vector<std::string> names;
    for (const std::string& file : list_directory(directory)) {
        const auto name =
            file.ends_with(".name") ? read_file_if_exists(directory + file, 1 << 16) : std::nullopt;
        if (name && file.starts_with(digest_hex(sha256_digest(*name)))) {
            names.push_back(*name);
        }
    }
    std::sort(names.begin(), names.end());
    return names;
}

}  // namespace brolga::parallax
