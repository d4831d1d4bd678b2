#include "parallax/store/removal.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>

#include "base/log.hpp"
#include "base/text.hpp"
#include "parallax/convert/sha256.hpp"
#include "parallax/progress.hpp"
#include "parallax/source/reference.hpp"
#include "parallax/store/files.hpp"
#include "parallax/store/lease.hpp"

namespace brolga::parallax {

namespace {

/// Images that are removed under one reading of the marks.
constexpr size_t batch_size = 64;
/// A temporary file that no lease covers is abandoned after this long.
constexpr time_t abandoned_seconds = 24 * 3600;

/// Calls `action` with an importer of `key` shut out. False if one is at work.
template <typename Action>
bool with_lease(const Store& store, const std::string& key, const Options& options,
                const Action& action) {
    std::unique_ptr<Lease> lease;
    try {
        lease = Lease::take_if_free(store, key, options);
        if (!lease) {
            return false;
        }
    } catch (const SystemError& error) {
        // A full store is the one that most needs this, and no importer can start there either.
        if (error.code() != ENOSPC && error.code() != EDQUOT) {
            throw;
        }
    }
    action(std::move(lease));
    return true;
}

Usage usage_of(const std::map<std::string, Usage>& all, const std::string& digest) {
    const auto found = all.find(digest);
    return found == all.end() ? Usage{} : found->second;
}

Removal removal_of(const ListedImage& image) {
    Removal removal{.digest = image.digest, .size = image.size};
    for (const NameRecord& name : image.names) {
        removal.names.push_back(name.name);
    }
    return removal;
}

bool is_temporary(const std::string& name) {
    return name.starts_with('.') && name.find(".tmp-") != std::string::npos;
}

/// A number, which may have a fraction, times the factor for the unit that follows it.
std::optional<uint64_t> parse_quantity(const std::string& text,
                                       const std::map<std::string, double>& units) {
    const size_t end = std::min(text.find_first_not_of("0123456789."), text.size());
    double value = 0;
    const auto [stop, error] = std::from_chars(text.data(), text.data() + end, value);
    const auto unit = units.find(text.substr(end));
    if (error != std::errc() || stop != text.data() + end || unit == units.end() ||
        value * unit->second > 1e18) {
        return std::nullopt;
    }
    return static_cast<uint64_t>(value * unit->second);
}

}  // namespace

Remover::Remover(const Store& store, const Options& options, RemovalRules rules)
    : store_(store.strict()),
      options_(options),
      rules_(rules),
      now_((store_.require_writable(), filesystem_time(store_))),
      usage_(read_usage(store_, now_)),
      listing_(list_store(store_, now_)) {}

std::string Remover::job_using(const Usage& usage) const {
    if (!usage.running.empty()) {
        return "a job of " + usage.running + " is using it";
    }
    return usage.queued.empty() || rules_.force
               ? ""
               : "a job that " + usage.queued + " submitted with it may still be queued";
}

std::string Remover::grace_left(const std::string& digest) const {
    if (store_.audience() != Audience::everyone || rules_.force || rules_.grace.count() == 0) {
        return {};
    }
    const std::string stamp = store_.path(Store::image_directory(digest) + "/retired");
    const auto status = status_of(stamp);
    if (!status && !rules_.dry_run) {
        touch(stamp, store_.file_mode());
    }
    const time_t left = (status ? status->st_mtime : now_) + rules_.grace.count() - now_;
    return left <= 0 ? "" : "a public store keeps it for another " + human_duration(left);
}

void Remover::forget(const std::set<std::string>& names) {
    for (const std::string& name : rules_.dry_run ? std::set<std::string>() : names) {
        remove_file(store_.path(Store::name_file(name)));
    }
    const auto is_gone = [&](const NameRecord& name) { return names.contains(name.name); };
    std::erase_if(listing_.loose_names, is_gone);
    for (ListedImage& image : listing_.images) {
        std::erase_if(image.names, is_gone);
    }
}

std::vector<Removal> Remover::remove(const Selection& selection) {
    std::set<std::string> names;
    for (const NameRecord& name : selection.names) {
        names.insert(name.name);
    }
    std::vector<Removal> removals;
    removals.reserve(selection.images.size());
    for (const ListedImage* image : selection.images) {
        removals.push_back(removal_of(*image));
    }
    forget(names);
    for (size_t index = 0; index < removals.size(); ++index) {
        const ListedImage& image = *selection.images[index];
        std::string& reason = removals[index].kept_because;
        if (!image.names.empty()) {
            reason = "it is also named " + image.names[0].name;
            continue;
        }
        const std::string grace = grace_left(image.digest);
        reason = job_using(image.usage);
        reason = reason.empty() ? grace : reason;
    }
    delete_data(removals);
    return removals;
}

std::vector<Removal> Remover::collect(std::optional<std::chrono::seconds> max_age,
                                      std::optional<uint64_t> max_size) {
    std::vector<const ListedImage*> order;
    uint64_t total = 0;
    for (const ListedImage& image : listing_.images) {
        order.push_back(&image);
        total += image.size;
    }
    std::sort(order.begin(), order.end(), [](const ListedImage* a, const ListedImage* b) {
        return std::pair(!a->names.empty(), a->last_use()) <
               std::pair(!b->names.empty(), b->last_use());
    });
    std::vector<Removal> removals;
    std::set<std::string> surviving_names;
    for (const ListedImage* image : order) {
        const bool is_given = std::any_of(image->names.begin(), image->names.end(),
                                          [](const NameRecord& name) { return name.given; });
        const bool due = !is_given && (image->names.empty() || (max_size && total > *max_size) ||
                                       (max_age && now_ - image->last_use() >= max_age->count()));
        Removal removal = removal_of(*image);
        removal.kept_because = job_using(image->usage);
        if (due && removal.kept_because.empty()) {
            total -= image->size;
        } else {
            surviving_names.insert(removal.names.begin(), removal.names.end());
        }
        if (due) {
            removals.push_back(std::move(removal));
        }
    }
    std::set<std::string> dropped_names;
    for (Removal& removal : removals) {
        if (!removal.kept_because.empty()) {
            continue;
        }
        for (const std::string& name : removal.names) {
            if (!surviving_names.contains(name)) {
                dropped_names.insert(name);
            } else if (store_.audience() == Audience::everyone) {
                // Jobs could still find it by that name at the very end of a grace period.
                removal.kept_because = name + " stays for another platform";
            }
        }
        if (removal.kept_because.empty()) {
            removal.kept_because = grace_left(removal.digest);
        }
    }
    forget(dropped_names);
    delete_data(removals);
    return removals;
}

void Remover::delete_data(std::vector<Removal>& removals) {
    std::vector<Removal*> batch;
    for (Removal& removal : removals) {
        if (removal.kept_because.empty() && !rules_.dry_run) {
            batch.push_back(&removal);
        }
        if (batch.size() == batch_size) {
            delete_batch(std::exchange(batch, {}));
        }
    }
    if (!batch.empty()) {
        delete_batch(batch);
    }
}

void Remover::delete_batch(const std::vector<Removal*>& batch) {
    throw_if_interrupted();
    const auto withdrawn = [&](const Removal* removal) {
        return store_.path(Store::image_directory(removal->digest) + "/withdrawn");
    };
    // A starting job marks an image and then looks for its record. Here the record goes first and
    // the marks are read after, so either the job sees no image or we see the job.
    std::vector<std::unique_ptr<Lease>> leases;
    for (Removal* removal : batch) {
        const std::string record = store_.path(Store::record_file(removal->digest));
        const auto withdraw = [&](std::unique_ptr<Lease> lease) {
            leases.push_back(std::move(lease));
            if (rename(record.c_str(), withdrawn(removal).c_str()) != 0) {
                remove_file(record);
            }
        };
        if (!with_lease(store_, Lease::key_for_image(removal->digest), options_, withdraw)) {
            removal->kept_because = "it is being imported";
        }
    }
    const std::map<std::string, Usage> latest = read_usage(store_, now_);
    for (Removal* removal : batch) {
        if (!removal->kept_because.empty()) {
            continue;
        }
        const Usage usage = usage_of(latest, removal->digest);
        if (!job_using(usage).empty() ||
            usage.newest_mark > usage_of(usage_, removal->digest).newest_mark) {
            removal->kept_because = "it has just been used";
            rename(withdrawn(removal).c_str(),
                   store_.path(Store::record_file(removal->digest)).c_str());
            continue;
        }
        const std::string directory = store_.path(Store::image_directory(removal->digest));
        std::error_code error;
        std::filesystem::remove_all(directory, error);
        // NFS keeps a file that this node has open under another name, until it is closed.
        if (error && error.value() != ENOTEMPTY && error.value() != EBUSY) {
            throw SystemError("cannot remove " + quote(directory), error.value());
        }
    }
}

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
        std::erase_if(names, [&](const std::string& name) {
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
    with_lease(store_, Lease::key_for_image(digest), options_, [&](std::unique_ptr<Lease>) {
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
            with_lease(store_, name.substr(0, name.rfind('.')), options_,
                       [&](std::unique_ptr<Lease>) { unlink(path.c_str()); });
        }
    }
    sweep_pointers();
    return freed;
}

std::chrono::seconds parse_duration(const std::string& text) {
    const auto seconds = parse_quantity(
        text == "0" ? "0s" : text, {{"s", 1}, {"m", 60}, {"h", 3600}, {"d", 86400}, {"w", 604800}});
    if (!seconds) {
        throw UsageError(quote(text) + " is not a length of time", "write 30d, 2w, 12h, 10m or 5s");
    }
    return std::chrono::seconds(*seconds);
}

uint64_t parse_size(const std::string& text) {
    std::map<std::string, double> units{{"", 1}, {"B", 1}, {"kB", 1e3}};
    double decimal = 1;
    double binary = 1;
    for (const std::string prefix : {"K", "M", "G", "T", "P"}) {
        units[prefix] = units[prefix + "B"] = decimal *= 1000;
        units[prefix + "iB"] = binary *= 1024;
    }
    const auto bytes = parse_quantity(text, units);
    if (!bytes) {
        throw UsageError(quote(text) + " is not a size", "write 500M, 1.5T or 20GiB");
    }
    return *bytes;
}

}  // namespace brolga::parallax
