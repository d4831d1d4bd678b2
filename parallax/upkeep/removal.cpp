#include "parallax/upkeep/removal.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <filesystem>

#include "base/text.hpp"
#include "parallax/common/errors.hpp"
#include "parallax/common/files.hpp"
#include "parallax/common/progress.hpp"
#include "parallax/import/open_source.hpp"
#include "parallax/source/local_source.hpp"
#include "parallax/source/source.hpp"
#include "parallax/squashfs/thin.hpp"
#include "parallax/store/bases.hpp"
#include "parallax/store/given_names.hpp"

namespace brolga::parallax {

namespace {

/// Images that are removed under one reading of the marks.
constexpr size_t batch_size = 64;

Removal removal_of(const ListedImage& image) {
    Removal removal{.digest = image.digest, .size = image.size};
    for (const NameRecord& name : image.names) {
        removal.names.push_back(name.name);
    }
    removal.history = history_of(image);
    return removal;
}

/// True if the file or layout behind `name` still gives that name's digest, and all of `image`.
bool still_has(const NameRecord& name, const std::string& image, const Options& options) {
    using Kind = SourceName::Kind;
    try {
        const SourceName origin = parse_source(name.origin);
        if (origin.kind == Kind::registry || origin.kind == Kind::digest ||
            origin.kind == Kind::podman) {
            return false;
        }
        // Opening a pipe would wait for a writer.
        if (std::filesystem::is_other(split_location(origin.location).first)) {
            return false;
        }
        const auto source = open_source(origin, "", options, Effort::quick);
        if (source->digest != name.digest) {
            return false;
        }
        if (!source->file) {
            const Manifest manifest = parse_manifest(source->manifest(image));
            source->config(manifest.config);
            for (const Descriptor& layer : manifest.layers) {
                source->open(layer);
            }
        }
        return true;
    } catch (const std::exception&) {
        throw_if_interrupted();
        return false;  // It has gone, or is damaged.
    }
}

/// A registry gives an image by its digest. A file or layout gives only what it holds now.
bool can_be_imported_again(const ListedImage& image, const Options& options) {
    return (!image.is_derived && is_in_registry(image.origin)) ||
           std::any_of(image.names.begin(), image.names.end(), [&](const NameRecord& name) {
               return is_in_registry(name.origin) || still_has(name, image.digest, options);
           });
}

bool rests_on(const ListedImage& image, const std::string& digest) {
    return std::any_of(image.bases.begin(), image.bases.end(), [&](const BaseRecord& base) {
        return base.digest == digest && base.store.empty();
    });
}

bool is_same(const NameRecord& a, const NameRecord& b) {
    return a.name == b.name && a.digest == b.digest && a.given == b.given;
}

}  // namespace

Remover::Remover(Store store, const Options& options, RemovalRules rules)
    : store_(std::move(store)),
      options_(options),
      rules_(rules),
      now_((store_.require_writable(), filesystem_time(store_))),
      leases_(Lease::survey(store_)),
      neighbours_(store_, options),
      names_elsewhere_(neighbours_.dependent_names()),
      listing_(list_store(store_)) {
    const StoreUsage usage = read_usage(store_, now_);
    NamesByImage names = read_names();
    for (ListedImage& image : listing_.images) {
        image.names = std::move(names[image.digest]);
        image.usage = usage.of(image.digest);
        add_stamp(image.usage, store_.path(Store::record_file(image.digest)), now_);
    }
}

Remover::NamesByImage Remover::read_names() const {
    const Store strict = store_.strict();
    NamesByImage names;
    for (const NameRecord& name : strict.names()) {
        const std::vector<std::string> images =
            strict.index(name.digest)                  ? strict.manifests_of(name.digest)
            : neighbours_.leads_somewhere(name.digest) ? neighbours_.manifests_of(name.digest)
                                                       : possible_images(name);
        for (const std::string& image : std::set(images.begin(), images.end())) {
            names[image].push_back(name);
        }
    }
    return names;
}

std::vector<std::string> Remover::possible_images(const NameRecord& name) const {
    std::vector<std::string> digests;
    for (const ListedImage& image : listing_.images) {
        if (image.origin == name.origin && store_.has_directory_for(image.digest)) {
            digests.push_back(image.digest);
        }
    }
    return digests;
}

std::vector<Neighbours::Name> Remover::names_elsewhere(const std::string& digest) const {
    const auto found = names_elsewhere_.find(digest);
    return found == names_elsewhere_.end() ? std::vector<Neighbours::Name>() : found->second;
}

Remover::Dependants Remover::read_dependants() const {
    Dependants dependants;
    for (const std::string& digest : store_.image_digests()) {
        // A record that is withdrawn may yet be put back, so it is looked for under both names.
        std::optional<ImageRecord> record;
        for (const char* name : {"image.json", "withdrawn", "image.json"}) {
            record = record ? record : store_.image_apart_from_bases(digest, name);
        }
        for (const BaseRecord& base : record.value_or(ImageRecord{}).bases) {
            if (base.store.empty()) {
                dependants.insert({base.digest, {digest, base.generation}});
            }
        }
    }
    return dependants;
}

const ListedImage& Remover::listed(const std::string& digest) const {
    return *std::find_if(listing_.images.begin(), listing_.images.end(),
                         [&](const ListedImage& image) { return image.digest == digest; });
}

std::string Remover::dependant_of(const std::string& digest,
                                  const std::set<std::string>& going) const {
    for (const ListedImage& image : listing_.images) {
        if (rests_on(image, digest) && !going.contains(image.digest)) {
            return (image.names.empty() ? short_digest(image.digest) : image.names[0].name) +
                   " rests on it";
        }
    }
    return {};
}

bool Remover::with_lease(const std::string& key,
                         const std::function<void(std::unique_ptr<Lease>)>& action) const {
    std::unique_ptr<Lease> lease;
    try {
        lease = Lease::take_if_free(store_, key, leases_,
                                    lease_timing(options_.variables, options_.import_timeout));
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

std::string Remover::standing_claim(const Usage& usage, bool was_asked_for) const {
    // In this order, so that the reason which is given is the one that is hardest to override.
    for (const Mark::Kind kind : {Mark::Kind::running, Mark::Kind::named, Mark::Kind::queued}) {
        for (const ImageClaim& claim : usage.claims) {
            const bool yields =
                claim.yields_to_force || (kind == Mark::Kind::named && was_asked_for);
            if (claim.kind == kind && !(rules_.force && yields) &&
                !(rules_.ignore_running && kind == Mark::Kind::running)) {
                return claim.reason;
            }
        }
    }
    return {};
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

std::string Remover::irreplaceable_grace_left(const ListedImage& image) const {
    const time_t unused = std::max<time_t>(now_ - image.last_use(), 0);
    if (rules_.force || unused >= rules_.grace.count() || can_be_imported_again(image, options_)) {
        return {};
    }
    return fmt::format(
        "it cannot be imported again and was used {} ago, so it stays for another {}",
        human_duration(unused), human_duration(rules_.grace.count() - unused));
}

void Remover::forget(const std::vector<NameRecord>& names) {
    for (const NameRecord& name : names) {
        const auto is_it = [&](const NameRecord& other) { return is_same(name, other); };
        // Somebody may have pointed it at another image since.
        if (const auto current = store_.name(name.name);
            !rules_.dry_run && current && is_it(*current)) {
            remove_file(store_.path(Store::name_file(name.name)));
            neighbours_.retract(name);
            remember_former_name(store_, name);
        }
        std::erase_if(listing_.loose_names, is_it);
        for (ListedImage& image : listing_.images) {
            std::erase_if(image.names, is_it);
        }
    }
}

std::vector<Removal> Remover::remove(const Selection& selection) {
    std::vector<Removal> removals;
    removals.reserve(selection.images.size());
    for (const ListedImage* image : selection.images) {
        removals.push_back(removal_of(*image));
    }
    forget(selection.names);
    for (size_t index = 0; index < removals.size(); ++index) {
        const ListedImage& image = *selection.images[index];
        Removal& removal = removals[index];
        removal.was_asked_for = true;
        const std::vector<Neighbours::Name> elsewhere = names_elsewhere(image.digest);
        removal.has_other_name = !image.names.empty() || (!elsewhere.empty() && !rules_.force);
        if (removal.has_other_name) {
            removal.kept_because =
                "it is also named " +
                (image.names.empty() ? elsewhere[0].record.name + " in " + quote(elsewhere[0].store)
                                     : image.names[0].name);
            continue;
        }
        const std::string grace = grace_left(image.digest);
        const std::string claim = standing_claim(image.usage, true);
        removal.kept_because = claim.empty() ? grace : claim;
    }
    delete_data(removals);
    return removals;
}

std::vector<Removal> Remover::collect(std::optional<std::chrono::seconds> max_age,
                                      std::optional<uint64_t> max_size) {
    struct Candidate {
        const ListedImage* image;
        bool has_name;
        bool has_given_name;
        /// Those with no name come first, then the least recently used.
        std::pair<bool, time_t> rank;
    };
    std::vector<Candidate> order;
    uint64_t total = 0;
    for (const ListedImage& image : listing_.images) {
        std::vector<NameRecord> names = image.names;
        for (const Neighbours::Name& name : names_elsewhere(image.digest)) {
            names.push_back(name.record);
        }
        order.push_back({&image,
                         !names.empty(),
                         std::any_of(names.begin(), names.end(),
                                     [](const NameRecord& name) { return name.given; }),
                         {!names.empty(), image.last_use()}});
        total += image.size;
    }
    // A base can go only after all that rest on it.
    for (const Candidate& thin : order) {
        for (size_t index = 0; !thin.image->bases.empty() && index < order.size(); ++index) {
            if (Candidate& base = order[index]; rests_on(*thin.image, base.image->digest)) {
                base.rank = std::max(base.rank, thin.rank);
            }
        }
    }
    std::sort(order.begin(), order.end(), [](const Candidate& a, const Candidate& b) {
        return std::pair(a.rank, b.image->bases.size()) < std::pair(b.rank, a.image->bases.size());
    });

    std::vector<Removal> removals;
    std::map<std::string, NameRecord> names;
    std::set<std::string> surviving_names;
    std::set<std::string> going = gone_;
    for (const auto& [image, has_name, has_given_name, rank] : order) {
        const bool due =
            !has_given_name && (!has_name || (max_size && total > *max_size) ||
                                (max_age && now_ - image->last_use() >= max_age->count()));
        Removal removal = removal_of(*image);
        removal.kept_because = standing_claim(image->usage, false);
        if (due && removal.kept_because.empty()) {
            removal.kept_because = dependant_of(image->digest, going);
        }
        if (due && removal.kept_because.empty()) {
            removal.kept_because = irreplaceable_grace_left(*image);
        }
        if (due && removal.kept_because.empty()) {
            total -= image->size;
            going.insert(image->digest);
        } else {
            surviving_names.insert(removal.names.begin(), removal.names.end());
        }
        if (due) {
            removals.push_back(std::move(removal));
        }
        for (const NameRecord& name : image->names) {
            names[name.name] = name;
        }
    }
    for (Removal& removal : removals) {
        if (removal.kept_because.empty()) {
            retire(removal, surviving_names, names);
        }
    }
    delete_data(removals);
    // Only now, so that an image which is put back still has its names.
    for (const Removal& removal : removals) {
        for (const std::string& name : removal.names) {
            if (removal.kept_because.empty() && !surviving_names.contains(name) &&
                !neighbours_.leads_somewhere(names.at(name).digest)) {
                forget({names.at(name)});
            }
        }
    }
    return removals;
}

void Remover::retire(Removal& removal, const std::set<std::string>& surviving_names,
                     const std::map<std::string, NameRecord>& names) {
    for (const std::string& name : removal.names) {
        if (surviving_names.contains(name) && store_.audience() == Audience::everyone) {
            // Jobs could still find it by that name at the very end of a grace period.
            removal.kept_because = name + " stays for another platform";
            return;
        }
    }
    removal.kept_because = grace_left(removal.digest);
    if (!removal.kept_because.empty()) {
        for (const std::string& name : removal.names) {
            forget({names.at(name)});
        }
    }
}

void Remover::remove_freed_bases(std::vector<Removal>& removals) {
    for (Removal& removal : removals) {
        if (std::exchange(removal.is_base, false)) {
            removal.kept_because.clear();
        }
    }
    delete_data(removals);
}

void Remover::delete_data(std::vector<Removal>& removals) {
    // Thin images before their bases.
    for (size_t bases = max_bases + 1; bases-- > 0;) {
        std::vector<Removal*> due;
        for (Removal& removal : removals) {
            if (removal.kept_because.empty() && !gone_.contains(removal.digest) &&
                listed(removal.digest).bases.size() == bases) {
                removal.kept_because = dependant_of(removal.digest, gone_);
                removal.is_base = !removal.kept_because.empty();
                if (!removal.is_base) {
                    due.push_back(&removal);
                }
            }
        }
        for (size_t start = 0; start < due.size() && !rules_.dry_run; start += batch_size) {
            const auto batch =
                std::span(due).subspan(start, std::min(batch_size, due.size() - start));
            delete_batch({batch.begin(), batch.end()});
        }
        for (const Removal* removal : due) {
            if (removal->kept_because.empty()) {
                gone_.insert(removal->digest);
            }
        }
    }
}

std::string Remover::withdrawn_record(const std::string& digest) const {
    return store_.path(Store::image_directory(digest) + "/withdrawn");
}

void Remover::restore(const std::string& digest) const {
    const std::string record = store_.path(Store::record_file(digest));
    if (rename(withdrawn_record(digest).c_str(), record.c_str()) != 0 && errno != ENOENT) {
        throw SystemError("cannot put back " + quote(record), errno, "run \"brolga gc\" again");
    }
}

std::string Remover::second_look(const Removal& removal, const StoreUsage& usage,
                                 const NamesByImage& names, const Dependants& dependants) const {
    if (const auto found = dependants.find(removal.digest); found != dependants.end()) {
        return short_digest(found->second.first) + " rests on it";
    }
    const ListedImage& before = listed(removal.digest);
    const auto is_known = [&](const NameRecord& name) {
        return std::any_of(before.names.begin(), before.names.end(),
                           [&](const NameRecord& old) { return is_same(name, old); });
    };
    if (const auto found = names.find(removal.digest);
        found != names.end() &&
        !std::all_of(found->second.begin(), found->second.end(), is_known)) {
        return "it has just been named";
    }
    Usage latest = usage.of(removal.digest);
    add_stamp(latest, withdrawn_record(removal.digest), now_);
    // Under --force a new mark must stand by itself, or any reader could keep the image for ever.
    const bool is_newer = !rules_.force && latest.newest_mark > before.usage.newest_mark;
    return is_newer || !standing_claim(latest, removal.was_asked_for).empty()
               ? "it has just been used"
               : "";
}

void Remover::delete_batch(const std::vector<Removal*>& batch) {
    throw_if_interrupted();
    // A starting job marks an image and then looks for its record. Here the record goes first and
    // the marks are read after, so either the job sees no image or we see the job.
    std::vector<std::unique_ptr<Lease>> leases;
    std::vector<Removal*> withdrawn;
    StoreUsage usage;
    try {
        for (Removal* removal : batch) {
            const std::string record = store_.path(Store::record_file(removal->digest));
            const auto withdraw = [&](std::unique_ptr<Lease> lease) {
                leases.push_back(std::move(lease));
                withdrawn.push_back(removal);
                if (rename(record.c_str(), withdrawn_record(removal->digest).c_str()) != 0) {
                    remove_file(record);
                }
            };
            if (!with_lease(Lease::key_for_image(removal->digest), withdraw)) {
                removal->kept_because = "it is being imported";
            }
        }
        usage = read_usage(store_, now_);
        const NamesByImage names = read_names();
        // After the marks: an importer keeps its base marked until its own record is there.
        const Dependants dependants = read_dependants();
        for (Removal* removal : withdrawn) {
            removal->kept_because = second_look(*removal, usage, names, dependants);
        }
    } catch (const std::exception&) {
        for (const Removal* removal : withdrawn) {
            restore(removal->digest);
        }
        throw;
    }
    for (const Removal* removal : withdrawn) {
        if (!removal->kept_because.empty()) {
            restore(removal->digest);
            continue;
        }
        const std::string directory = store_.path(Store::image_directory(removal->digest));
        const auto record = store_.image_apart_from_bases(removal->digest, "withdrawn");
        std::error_code error;
        std::filesystem::remove_all(directory, error);
        // NFS keeps a file that this node has open under another name, until it is closed.
        if (error && error.value() != ENOTEMPTY && error.value() != EBUSY) {
            throw SystemError("cannot remove " + quote(directory), error.value());
        }
        if (record) {
            release_bases({store_, *record});
        }
        for (const std::string& mark : usage.of(removal->digest).marks) {
            unlink(mark.c_str());
        }
    }
}

}  // namespace brolga::parallax
