// The part of a Remover that clears away what killed importers, repairs and purges have left.

#include <unistd.h>

#include <algorithm>
#include <filesystem>

#include "base/log.hpp"
#include "parallax/convert/sha256.hpp"
#include "parallax/store/evidence.hpp"
#include "parallax/store/files.hpp"
#include "parallax/store/removal.hpp"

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

uint64_t Remover::sweep_image(const std::string& digest) {
    const std::string directory = store_.path(Store::image_directory(digest)) + "/";
    const auto strays = [&] {
        std::optional<ImageRecord> record;
        try {
            record = store_.checked_image(digest);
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
            const bool is_data = name.ends_with(".sqsh") || name.ends_with(".layers");
            return record && !is_temporary(name) &&
                   (!is_data || name.starts_with(record->generation));
        });
        return std::pair(record.has_value(), names);
    };
    if (const auto [whole, names] = strays(); whole && names.empty()) {
        return 0;
    }
    uint64_t freed = 0;
    with_lease(Lease::key_for_image(digest), [&](std::unique_ptr<Lease>) {
        const auto [whole, names] = strays();
        const Usage usage = usage_of(read_usage(store_, now_, digest), digest);
        // Jobs may be reading a file whose record was purged, or that a repair has superseded.
        bool may_be_read = std::any_of(names.begin(), names.end(), [](const std::string& name) {
            return name.ends_with(".sqsh");
        });
        if (may_be_read && usage.running.empty()) {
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
    const auto leads_nowhere = [&](const std::string& digest) {
        const std::vector<std::string> images = store_.manifests_of(digest);
        return std::none_of(images.begin(), images.end(), [&](const std::string& image) {
            return status_of(store_.path(Store::image_directory(image))).has_value();
        });
    };
    for (const NameRecord& name : store_.names()) {
        if (!name.given && leads_nowhere(name.digest)) {
            discard(store_.path(Store::name_file(name.name)));
        }
    }
    for (const char* directory : {"indexes/", "bases/"}) {
        for (const std::string& name : list_directory(store_.path(directory))) {
            const std::string digest = "sha256:" + name.substr(name.find(',') + 1);
            if (is_sha256_digest(digest) && leads_nowhere(digest)) {
                discard(store_.path(directory + name));
            }
        }
    }
    for (const auto& [digest, usage] : read_usage(store_, now_)) {
        const bool is_moot = usage.running.empty() && leads_nowhere(digest);
        if (!is_moot && !usage.lapsed.empty() && usage.lapsed.size() == usage.marks.size()) {
            continue;  // They are all that tells when the image was last used.
        }
        for (const std::string& mark : is_moot ? usage.marks : usage.lapsed) {
            unlink(mark.c_str());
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
