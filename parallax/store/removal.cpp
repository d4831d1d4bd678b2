#include "parallax/store/removal.hpp"

#include <algorithm>
#include <cstdio>
#include <filesystem>

#include "base/text.hpp"
#include "parallax/progress.hpp"
#include "parallax/store/files.hpp"

namespace brolga::parallax {

namespace {

/// Images that are removed under one reading of the marks.
constexpr size_t batch_size = 64;

Removal removal_of(const ListedImage& image) {
    Removal removal{.digest = image.digest, .size = image.size};
    for (const NameRecord& name : image.names) {
        removal.names.push_back(name.name);
    }
    return removal;
}

}  // namespace

Remover::Remover(const Store& store, const Options& options, RemovalRules rules)
    : store_(store.strict()),
      options_(options),
      rules_(rules),
      now_((store_.require_writable(), filesystem_time(store_))),
      usage_(read_usage(store_, now_)),
      listing_(list_store(store_, now_)) {}

bool Remover::with_lease(const std::string& key,
                         const std::function<void(std::unique_ptr<Lease>)>& action) const {
    std::unique_ptr<Lease> lease;
    try {
        lease = Lease::take_if_free(store_, key, options_);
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

Usage Remover::usage_of(const std::map<std::string, Usage>& all, const std::string& digest) {
    const auto found = all.find(digest);
    return found == all.end() ? Usage{} : found->second;
}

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
            removals[index].has_other_name = true;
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
        if (!with_lease(Lease::key_for_image(removal->digest), withdraw)) {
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

}  // namespace brolga::parallax
