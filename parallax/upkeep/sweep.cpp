// The part of a Remover that clears away what killed importers, repairs and purges have left.

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>

#include "base/log.hpp"
#include "base/text.hpp"
#include "parallax/common/files.hpp"
#include "parallax/common/sha256.hpp"
#include "parallax/store/evidence.hpp"
#include "parallax/upkeep/removal.hpp"

namespace brolga::parallax {

namespace {

/// A temporary file that no lease covers is abandoned after this long.
constexpr time_t abandoned_seconds = 24 * 3600;

bool is_temporary(const std::string& name) {
    return name.starts_with('.') && name.find(".tmp-") != std::string::npos;
}

}  // namespace

uint64_t Remover::discard(const std::string& path) const {
    const auto status = status_of(path);
    if (!rules_.dry_run) {
        std::error_code ignored;
        std::filesystem::remove_all(path, ignored);
    }
    return status && S_ISREG(status->st_mode) ? status->st_size : 0;
}

std::string Remover::reason_to_keep_remains(const std::string& digest, const Usage& usage) const {
    const NamesByImage names = read_names();
    if (const auto found = names.find(digest); found != names.end()) {
        return "it is named " + found->second[0].name;
    }
    if (const auto elsewhere = names_elsewhere(digest); !elsewhere.empty()) {
        return "it is named " + elsewhere[0].record.name;
    }
    const Dependants dependants = read_dependants();
    if (const auto found = dependants.find(digest); found != dependants.end()) {
        return short_digest(found->second.first) + " rests on it";
    }
    return standing_claim(usage, false);
}

void Remover::spare_bases(const std::string& digest, const Usage& usage,
                          std::vector<std::string>& names) const {
    std::set<std::string> needed;
    for (const ImageClaim& claim : usage.claims) {
        if (!claim.generation.empty() && !(rules_.force && claim.yields_to_force)) {
            needed.insert(claim.generation + ".sqsh");
        }
    }
    for (const auto& [base, dependant] : read_dependants()) {
        if (base == digest) {
            needed.insert(dependant.second + ".sqsh");
        }
    }
    std::erase_if(names, [&](const std::string& name) { return needed.contains(name); });
}

uint64_t Remover::sweep_image(const std::string& digest) {
    const std::string directory = store_.path(Store::image_directory(digest)) + "/";
    const auto strays = [&] {
        std::optional<ImageRecord> record;
        try {
            record = store_.checked_apart_from_bases(digest);
        } catch (const SystemError& error) {
            // A file that cannot be read just now is not thereby rubbish.
            if (error.code() != ENOENT) {
                throw;
            }
        } catch (const Error& error) {
            log::debug(error.what());
        }
        std::vector<std::string> names = list_directory(directory);
        const std::vector<std::string> unlisted = Evidence(store_, digest).strays();
        std::erase_if(names, [&](const std::string& name) {
            if (std::count(unlisted.begin(), unlisted.end(), name) > 0) {
                return false;
            }
            // What else a whole image's directory holds is a later release's business.
            const bool is_data =
                std::any_of(generation_suffixes.begin(), generation_suffixes.end(),
                            [&](const char* suffix) { return name.ends_with(suffix); });
            return record && !is_temporary(name) && name != "withdrawn" &&
                   (!is_data || name.starts_with(record->generation));
        });
        return std::pair(record.has_value(), names);
    };
    if (const auto [whole, names] = strays(); whole && names.empty()) {
        return 0;
    }
    uint64_t freed = 0;
    with_lease(Lease::key_for_image(digest), [&](std::unique_ptr<Lease>) {
        auto [whole, names] = strays();
        // Jobs may be reading a file whose record was purged, or that a repair has superseded.
        bool may_be_read = std::any_of(names.begin(), names.end(), [](const std::string& name) {
            return name.ends_with(".sqsh");
        });
        Usage usage = may_be_read ? read_usage(store_, now_).of(digest) : Usage();
        add_stamp(usage, whole ? directory + "image.json" : withdrawn_record(digest), now_);
        if (whole && may_be_read) {
            spare_bases(digest, usage, names);
        }
        if (whole) {
            std::erase_if(usage.claims, [](const ImageClaim& claim) {
                return claim.kind != Mark::Kind::running;
            });
        }
        const std::string reason = whole || !may_be_read ? standing_claim(usage, false)
                                                         : reason_to_keep_remains(digest, usage);
        if (!whole && may_be_read && !reason.empty()) {
            // A removal that was killed before its second look.
            if (status_of(withdrawn_record(digest)) && !rules_.dry_run) {
                restore(digest);
            } else {
                log::warn(
                    fmt::format("keeping the damaged image {}: {}; repair it with \"brolga "
                                "pull --force\", or remove its name",
                                quote(directory), reason));
            }
        } else if (may_be_read && reason.empty()) {
            const auto record = whole ? status_of(directory + "image.json") : std::nullopt;
            may_be_read = record ? store_.audience() == Audience::everyone && !rules_.force &&
                                       now_ - record->st_mtime < rules_.grace.count()
                                 : !grace_left(digest).empty();
        }
        for (const std::string& name : names) {
            freed += is_temporary(name) || !may_be_read ? discard(directory + name) : 0;
        }
        if (!rules_.dry_run) {
            rmdir(directory.c_str());
        }
    });
    return freed;
}

void Remover::sweep_pointers() {
    // Asked afresh for each, as an importer may have published since the listing.
    for (const NameRecord& name : store_.names()) {
        if (!name.given && !neighbours_.leads_somewhere(name.digest) &&
            (store_.index(name.digest) || possible_images(name).empty())) {
            forget({name});
        }
    }
    std::set<std::string> named;
    for (const NameRecord& name : store_.names()) {
        named.insert(name.digest);
    }
    for (const std::string directory : {"indexes/", "bases/"}) {
        for (const std::string& name : list_directory(store_.path(directory))) {
            const std::string digest = "sha256:" + name.substr(name.find(',') + 1);
            const bool is_needed = directory == "indexes/" && named.contains(digest);
            if (is_sha256_digest(digest) && !is_needed && !has_image_for(digest)) {
                discard(store_.path(directory + name));
            }
        }
    }
    sweep_marks();
}

bool Remover::has_image_for(const std::string& digest) const {
    const std::vector<std::string> images = store_.manifests_of(digest);
    return std::any_of(images.begin(), images.end(),
                       [&](const std::string& image) { return store_.has_directory_for(image); });
}

void Remover::sweep_marks() {
    const StoreUsage all = read_usage(store_, now_);
    for (const auto& [digest, usage] : all.images) {
        std::vector<std::string> moot = usage.lapsed;
        if (!has_image_for(digest)) {
            // A job may yet import the image, unless it is a mere reader's.
            moot = usage.marks;
            for (const ImageClaim& claim : usage.claims) {
                if (claim.kind != Mark::Kind::named && !claim.is_a_readers) {
                    std::erase(moot, claim.path);
                }
            }
        }
        for (const std::string& mark : moot) {
            unlink(mark.c_str());
        }
    }
    for (const std::string& path : all.strays) {
        discard(path);
        if (const auto status = status_of(path)) {
            log::warn(fmt::format("cannot remove {}, which is no mark; ask {} to", quote(path),
                                  user_name(status->st_uid)));
        }
    }
}

uint64_t Remover::sweep() {
    uint64_t freed = 0;
    for (const std::string& digest : store_.image_digests()) {
        throw_if_interrupted();
        try {
            freed += sweep_image(digest);
        } catch (const SystemError& error) {
            log::warn(error.what());
        }
    }
    for (const std::string directory : {"names/", "indexes/", "tmp/"}) {
        for (const std::string& name : list_directory(store_.path(directory))) {
            const std::string path = store_.path(directory + name);
            const auto status =
                is_temporary(name) || directory == "tmp/" ? status_of(path) : std::nullopt;
            if (status && now_ - status->st_mtime > abandoned_seconds) {
                freed += discard(path);
            }
        }
    }
    if (rules_.dry_run) {
        return freed;
    }
    for (const std::string& name : list_directory(store_.path("leases"))) {
        const std::string path = store_.path("leases/" + name);
        if (status_of(path)) {
            with_lease(name.substr(0, name.rfind('.')),
                       [&](std::unique_ptr<Lease>) { unlink(path.c_str()); });
        }
    }
    sweep_pointers();
    return freed;
}

}  // namespace brolga::parallax
