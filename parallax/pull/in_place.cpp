#include "parallax/pull/in_place.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/log.hpp"
#include "base/text.hpp"
#include "parallax/common/errors.hpp"
#include "parallax/image_file/image_file.hpp"
#include "parallax/registry/settings.hpp"

namespace brolga::parallax {

namespace {

using sarus::IndexEntry;
using sarus::SarusImage;
using Test = std::function<bool(const IndexEntry&)>;

/// Podman's last resort for a short name: "app:1" also means "any.host/team/app:1".
bool has_name_ending_in(const IndexEntry& entry, const Reference& name) {
    return std::any_of(entry.names.begin(), entry.names.end(),
                       [&](const Reference& own) { return own.str().ends_with("/" + name.str()); });
}

/// What may match, in rounds. Each round goes through all the stores before the next begins.
std::vector<std::vector<Test>> tests_for(const Resolution& resolution, const Options& options) {
    const Reference& name = resolution.query.name.reference;
    std::vector<Test> exact;
    if (!resolution.digest.empty()) {
        exact.emplace_back([digits = digest_hex(resolution.digest)](const IndexEntry& entry) {
            return entry.starts_with(digits);
        });
    }
    if (!resolution.query.pinned_digest.empty() || !resolution.is_remote()) {
        return {exact};
    }
    for (const Reference& spelling :
         RegistriesConf::load(options.variables).podman_spellings(name)) {
        exact.emplace_back(
            [spelling](const IndexEntry& entry) { return entry.has_name(spelling); });
    }
    if (!name.host.empty()) {
        return {exact};
    }
    return {exact, {[name](const IndexEntry& entry) { return has_name_ending_in(entry, name); }}};
}

class Finder {
public:
    Finder(const Resolution& resolution, const Options& options)
        : resolution_(resolution), options_(options) {}

    std::optional<SarusImage> find() {
        for (const std::string& store : sarus::stores_among(options_)) {
            try {
                indexes_.emplace_back(store, sarus::read_index(store, options_));
            } catch (const Error& error) {
                note_lost(store, error);
            }
        }
        if (!indexes_.empty()) {
            for (const std::vector<Test>& round : tests_for(resolution_, options_)) {
                if (auto image = first_match(round)) {
                    return image;
                }
            }
        }
        // A registry's image of the same name could be a stranger's.
        if (lost_ && resolution_.is_remote() && resolution_.digest.empty() &&
            resolution_.source.reference.host.empty()) {
            throw Error(fmt::format("{} may be in a Parallax store that cannot be used: {}",
                                    quote(resolution_.name), lost_->what()),
                        lost_->hint().empty()
                            ? "repair that store, or write the image's name with its registry"
                            : lost_->hint());
        }
        if (lost_) {
            log::warn(lost_->what());
        }
        return std::nullopt;
    }

private:
    void note_lost(const std::string& store, const Error& error) {
        // Another project's store is none of this user's business.
        const auto* failure = dynamic_cast<const SystemError*>(&error);
        if (failure != nullptr && failure->code() == EACCES &&
            options_.kind_of(store) == StoreKind::project) {
            log::debug(error.what());
        } else {
            lost_ = error;
        }
    }

    /// Nobody has checked a colleague's image against this user's policy.json.
    bool is_acceptable(const std::string& store, const IndexEntry& entry) const {
        return options_.kind_of(store) != StoreKind::added ||
               !resolution_.query.pinned_digest.empty() ||
               std::all_of(entry.names.begin(), entry.names.end(), [&](const Reference& name) {
                   return is_taken_on_trust(name.str(), options_);
               });
    }

    std::optional<SarusImage> first_match(const std::vector<Test>& tests) const {
        for (const auto& [store, entries] : indexes_) {
            for (const Test& matches : tests) {
                const auto entry = std::find_if(entries.begin(), entries.end(), matches);
                if (entry != entries.end() && is_acceptable(store, *entry)) {
                    return read(store, *entry);
                }
            }
        }
        return std::nullopt;
    }

    SarusImage read(const std::string& store, const IndexEntry& entry) const {
        if (lost_) {
            log::warn(lost_->what());
        }
        try {
            return sarus::read_image(store, entry);
        } catch (const Error& error) {
            throw Error(fmt::format("cannot use {} from the Parallax store {}: {}",
                                    quote(resolution_.name), quote(store), error.what()),
                        error.hint().empty()
                            ? "import it again with \"brolga pull\" or \"brolga migrate\""
                            : error.hint());
        }
    }

    const Resolution& resolution_;
    const Options& options_;
    std::vector<std::pair<std::string, std::vector<IndexEntry>>> indexes_;
    std::optional<Error> lost_;
};

void admit(const SarusImage& image, const Resolution& resolution, const Options& options) {
    const std::string place =
        fmt::format("{} is in the Parallax store {}", quote(resolution.name), quote(image.store));
    if (options.admission == Admission::verified) {
        throw Rejected(fmt::format("this site runs only verified images, and {}, where no "
                                   "signature can be checked",
                                   place),
                       "an administrator must pull it into one of Brolga's site stores");
    }
    if (!resolution.digest.empty()) {
        return;
    }
    const std::string problem = place + ", which cannot tell whether its registry has a newer one";
    if (options.pull == PullPolicy::always) {
        throw Error(problem, "run it with --pull=missing, or import it with \"brolga pull\"");
    }
    if (options.pull == PullPolicy::newer) {
        log::warn(problem + "; \"brolga pull\" imports the present one");
    }
}

Image open_admitted(const SarusImage& found, const Resolution& resolution, const Options& options) {
    admit(found, resolution, options);
    Image image = open_image_file(found.path, parse_image_config(found.config));
    image.name = resolution.name;
    image.digest = found.entry.digest;
    return image;
}

}  // namespace

std::optional<SarusImage> find_in_sarus_stores(const Resolution& resolution,
                                               const Options& options) {
    const SourceName::Kind kind = resolution.query.name.kind;
    if (resolution.stored || (resolution.named && resolution.query.pinned_digest.empty()) ||
        (kind != SourceName::Kind::registry && kind != SourceName::Kind::digest)) {
        return std::nullopt;
    }
    return Finder(resolution, options).find();
}

std::optional<Image> find_in_place(const Resolution& resolution, const Options& options) {
    const auto found = find_in_sarus_stores(resolution, options);
    return found ? std::optional(open_admitted(*found, resolution, options)) : std::nullopt;
}

std::optional<Image> acquire_in_place(const Resolution& resolution, const Options& options) {
    const auto found = find_in_sarus_stores(resolution, options);
    if (!found) {
        return std::nullopt;
    }
    const Platform ours = parse_platform(options.platform);
    if (!ours.runs(found->platform)) {
        throw Error(
            fmt::format("{} in the Parallax store {} is for {}, not for {}", quote(resolution.name),
                        quote(found->store), found->platform.str(), ours.str()),
            "import the image for these nodes with \"brolga pull --platform\"");
    }
    return open_admitted(*found, resolution, options);
}

}  // namespace brolga::parallax
