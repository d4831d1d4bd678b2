#include <fmt/core.h>

#include <algorithm>
#include <cstdio>
#include <utility>

#include "base/fd.hpp"
#include "base/log.hpp"
#include "base/text.hpp"
#include "ctl/json.hpp"
#include "ctl/sarusctl/migrate.hpp"
#include "ctl/sarusctl/stored_images.hpp"
#include "ctl/stores.hpp"
#include "parallax/common/files.hpp"
#include "parallax/common/quantity.hpp"
#include "parallax/common/user_cache.hpp"
#include "parallax/import/open_source.hpp"
#include "parallax/import/source_image.hpp"
#include "parallax/pull/obtain.hpp"
#include "parallax/pull/pull.hpp"
#include "parallax/pull/sync_list.hpp"
#include "parallax/store/key_names.hpp"
#include "parallax/upkeep/old_files.hpp"
#include "parallax/upkeep/removal.hpp"
#include "parallax/upkeep/scrub.hpp"
#include "runtime/common/pod_logs.hpp"

// "rmi", "gc" and "sync", which take images out of a store under the same rules.
namespace brolga::ctl {

namespace {

using parallax::Removal;
using parallax::Remover;

struct {
    std::vector<std::string> images;
    std::string store;
    std::string share;
    std::string list;
    std::string older_than;
    std::string max_size;
    std::string grace;
    bool dry_run = false;
    bool force = false;
    bool ignore_running = false;
    bool scrub = false;
    bool keep_others = false;
    bool json = false;
} given;

parallax::RemovalRules rules() {
    parallax::RemovalRules chosen{given.dry_run, given.force || given.ignore_running,
                                  given.ignore_running};
    chosen.grace = given.grace.empty() ? chosen.grace : parallax::parse_duration(given.grace);
    return chosen;
}

void report(const std::vector<Removal>& removals) {
    Json objects = Json::array();
    for (const Removal& removal : removals) {
        const std::string& reason = removal.kept_because;
        if (given.json) {
            objects.push_back({{"digest", removal.digest},
                               {"names", removal.names},
                               {"size", removal.size},
                               {"removed", reason.empty()},
                               {"kept_because", reason.empty() ? Json() : Json(reason)}});
            continue;
        }
        std::vector<std::string> names = removal.names;
        std::ranges::transform(names, names.begin(), parallax::short_name);
        if (!removal.history.empty()) {
            names.push_back(removal.history);
        }
        names.push_back(human_size(removal.size));
        const char* removed = given.dry_run ? "would remove" : "removed";
        fmt::print("{} {} ({}){}\n", reason.empty() ? removed : "keeping",
                   parallax::short_digest(removal.digest), joined(names, ", "),
                   reason.empty() ? "" : ": " + reason);
    }
    if (given.json) {
        print_json(objects);
    }
    std::fflush(stdout);  // In a log, what follows on standard error must come after.
}

std::vector<Removal> remove(Remover& remover, const parallax::Selection& selection) {
    for (const parallax::NameRecord& name : selection.names) {
        if (!given.json) {
            fmt::print("{} {}\n", given.dry_run ? "would untag" : "untagged", name.name);
        }
    }
    return remover.remove(selection);
}

int remove_images() {
    const parallax::Options options = store_options(given.store);
    const parallax::RemovalRules chosen_rules = rules();
    const auto store = store_to_change(options, !given.store.empty());
    const auto remover = store ? std::make_unique<Remover>(*store, options, chosen_rules) : nullptr;
    std::vector<Removal> removals;
    const int status = for_each_word(given.images, [&](const std::string& word) {
        const auto selection =
            remover ? select(remover->listing(), word, options.variables) : parallax::Selection();
        if (selection.empty()) {
            refuse_sarus_image(word, options);
            throw Error(fmt::format("{} has no image {}", quote(options.import_store), quote(word)),
                        "see \"brolga images\"; for another store than your own, give --store");
        }
        for (Removal& removal : remove(*remover, with_podman_names(selection))) {
            removals.push_back(std::move(removal));
        }
        warn_if_uncovered(word, options);
    });
    if (remover) {
        remover->remove_freed_bases(removals);
    }
    report(removals);
    for (const Removal& removal : removals) {
        if (!removal.kept_because.empty() && !removal.has_other_name && !removal.is_base) {
            log::info(
                "\"brolga gc\" removes what is kept once that has passed; \"brolga rmi --force\" "
                "waits only for running jobs");
            break;
        }
    }
    if (remover && !given.dry_run) {
        remover->sweep_pointers();
    }
    return status;
}

/// Rewrites the images that an earlier converter made, or says that there are some. Then sweeps,
/// and adds what that frees to `freed`.
int scrub_and_sweep(Remover& remover, const parallax::Store& store,
                    const parallax::Options& options, uint64_t& freed) {
    std::map<std::string, std::string> old_files;
    std::vector<std::string> digests;
    const parallax::Listing listing = parallax::list_store(store);
    for (const parallax::ListedImage& image : listing.images) {
        if (image.may_hold_foreign_bytes) {
            digests.push_back(image.digest);
            old_files[image.digest] = image.path;
        }
    }
    if (!given.scrub && !digests.empty()) {
        log::warn(
            fmt::format("images that release 0.2.0 or earlier imported may hold small files of "
                        "other images, and this store has {}; to clean them, run this command "
                        "again with --scrub",
                        std::exchange(digests, {}).size()));
    }
    std::vector<std::string> superseded;
    const int status = for_each_word(digests, [&](const std::string& digest) {
        log::info((given.dry_run ? "would scrub " : "scrubbing ") + parallax::short_digest(digest));
        if (!given.dry_run) {
            parallax::scrub_image(store, digest, options);
            superseded.push_back(old_files[digest]);
        }
    });
    freed += remover.sweep();
    for (const std::string& path : superseded) {
        if (parallax::status_of(path)) {
            log::warn(fmt::format(
                "the old file {} stays, as jobs may be reading it; once they "
                "have ended, run \"brolga gc --grace=0\", after \"brolga pull --force NAME\" for "
                "any thin image that rests on it",
                quote(path)));
        }
    }
    return status;
}

/// Says which old files stay after these removals, and gives their size.
uint64_t report_old_files(const parallax::Store& store, const std::vector<Removal>& removals) {
    const parallax::Listing listing = parallax::list_store(store);
    uint64_t size = 0;
    for (parallax::OldFile& file : parallax::old_files(store, listing)) {
        std::erase_if(file.dependants, [&](const parallax::ListedImage* image) {
            return std::ranges::any_of(removals, [&](const Removal& removal) {
                return removal.digest == image->digest && removal.kept_because.empty();
            });
        });
        const bool is_base = !file.dependants.empty();
        if (is_base || !given.dry_run) {
            log::info(
                fmt::format("{} has {} in {}{}", parallax::short_digest(file.digest),
                            human_size(file.size), describe(file),
                            is_base ? "; \"brolga pull --force NAME\" moves an image off it" : ""));
            size += file.size;
        }
    }
    return size;
}

int collect_garbage() {
    const parallax::Options options = store_options(given.store);
    const parallax::RemovalRules chosen_rules = rules();
    const auto max_age = given.older_than.empty()
                             ? std::nullopt
                             : std::optional(parallax::parse_duration(given.older_than));
    const auto max_size =
        given.max_size.empty() ? std::nullopt : std::optional(parallax::parse_size(given.max_size));
    explain_import_store(options);
    std::vector<Removal> removals;
    uint64_t freed = 0;
    uint64_t left = 0;
    int status = 0;
    if (const auto store = store_to_change(options, !given.store.empty())) {
        Remover remover(*store, options, chosen_rules);
        removals = remover.collect(max_age, max_size);
        status = scrub_and_sweep(remover, *store, options, freed);
        for (const parallax::ListedImage& image : remover.listing().images) {
            left += image.size;
        }
        left += report_old_files(*store, removals);
    }
    freed += parallax::clear_user_cache(parallax::user_cache_directory(options.import_store),
                                        given.dry_run);
    if (given.store.empty()) {
        constexpr std::chrono::days log_age(30);
        freed += runtime::remove_old_pod_logs(runtime::pod_log_directory(current_variables()),
                                              max_age ? std::chrono::seconds(*max_age) : log_age,
                                              given.dry_run);
    }
    report(removals);
    for (const Removal& removal : removals) {
        freed += removal.kept_because.empty() ? removal.size : 0;
        left -= removal.kept_because.empty() ? removal.size : 0;
    }
    log::info(fmt::format("{} {}, leaving {} of images", given.dry_run ? "would free" : "freed",
                          human_size(freed), human_size(left)));
    if (max_size && left > *max_size) {
        log::warn(
            "that is above --max-size: the rest is in use, pinned, named or within its grace");
    }
    return status;
}

/// Imports one entry for one platform, and gives the name under which it is stored.
std::string bring_in(const parallax::SyncList::Entry& entry,
                     const std::set<std::string>& names_to_give, const parallax::Options& options) {
    if (given.dry_run) {
        const auto source = parallax::open_source(parallax::parse_source(entry.source), "", options,
                                                  parallax::Effort::patient);
        const bool stored = parallax::Search(options)
                                .by_digest(parallax::SourceImage(*source, options).digest())
                                .has_value();
        fmt::print("{} {}\n", stored ? "up to date" : "would import", source->name);
        return source->name;
    }
    const parallax::Pulled pulled = parallax::pull(entry.source, options, {.ignore_given = true});
    // A name that was given by hand would hide the listed image, which would then be collected.
    if (const auto old = pulled.image.store.name(pulled.name);
        old && old->given && !names_to_give.contains(pulled.name)) {
        pulled.image.store.set_name({pulled.name, pulled.digest, pulled.origin});
    }
    for (const std::string& name : entry.names) {
        parallax::give_name(pulled.image.store, name, pulled.digest, pulled.origin, options);
    }
    fmt::print("{} {}\n", pulled.imported ? "imported" : "up to date", pulled.name);
    return pulled.name;
}

int synchronise() {
    const parallax::SyncList list =
        parallax::parse_sync_list(read_file(given.list, 4 << 20), given.list);
    const parallax::RemovalRules chosen_rules = rules();
    if (given.store.empty() && list.store.empty()) {
        throw UsageError("no store is named",
                         "give --store DIR, or put store = \"DIR\" in the file");
    }
    parallax::Options options =
        store_options(given.store.empty() ? list.store : given.store, given.share);
    options.pull = parallax::PullPolicy::always;
    std::set<std::string> names_to_give;
    for (const parallax::SyncList::Entry& entry : list.images) {
        names_to_give.insert(entry.names.begin(), entry.names.end());
    }
    std::set<std::string> listed = names_to_give;
    int status = 0;
    for (const parallax::SyncList::Entry& entry : list.images) {
        status |= for_each_word(entry.platforms, [&](const std::string& platform) {
            options.platform = platform;
            listed.insert(bring_in(entry, names_to_give, options));
        });
    }
    if (status != 0) {
        throw Error("some images could not be imported, so none was removed");
    }
    const auto store = store_to_change(options, false);
    if (!store) {
        return 0;
    }
    Remover remover(*store, options, chosen_rules);
    parallax::Selection unlisted;
    for (const parallax::NameRecord& name : store->names()) {
        if (!given.keep_others && !listed.contains(name.name)) {
            unlisted.names.push_back(name);
        }
    }
    remove(remover, unlisted);
    report(remover.collect({}, {}));
    remover.sweep();
    return 0;
}

Argument dry_run_argument() {
    return {"-n,--dry-run", &given.dry_run, "Only say what would be done"};
}

Argument force_argument() {
    return {"-f,--force", &given.force,
            "Disregard queued jobs and grace periods; running jobs are still spared"};
}

Argument ignore_running_argument() {
    return {"--ignore-running", &given.ignore_running,
            "As --force, but spare no running job either; such a job may then fail"};
}

Argument grace_argument() {
    return {"--grace", &given.grace,
            "How long to keep a public store's nameless images, and those that cannot be imported "
            "again (default: 14d)",
            "TIME"};
}

const Registration rmi_registration({
    .name = "rmi",
    .group = images_group,
    .summary = "Remove names, and their images unless a job needs them",
    .examples = {"brolga rmi ubuntu:22.04", "brolga rmi --force 3f5ef9003cef"},
    .arguments = {{"IMAGE", &given.images, "A name, or a digest or its start", "", true},
                  store_argument(&given.store, "your own"),
                  force_argument(),
                  ignore_running_argument(),
                  grace_argument(),
                  dry_run_argument(),
                  json_argument(&given.json)},
    .run = [] { return interruptibly(remove_images); },
});

const Registration gc_registration({
    .name = "gc",
    .group = images_group,
    .summary = "Free space: remove nameless or long unused images and what crashes have left",
    .examples = {"brolga gc", "brolga gc --older-than 30d --dry-run",
                 "brolga gc --store /shared/images --max-size 2T"},
    .arguments = {store_argument(&given.store, "your own"),
                  {"--older-than", &given.older_than, "Also remove images unused for this long",
                   "TIME"},
                  {"--max-size", &given.max_size,
                   "Also remove the least recently used images until the rest fit", "SIZE"},
                  {"--scrub", &given.scrub,
                   "Rewrite the images that release 0.2.0 or earlier imported"},
                  force_argument(),
                  ignore_running_argument(),
                  grace_argument(),
                  dry_run_argument(),
                  json_argument(&given.json)},
    .run = [] { return interruptibly(collect_garbage); },
});

const Registration sync_registration({
    .name = "sync",
    .group = images_group,
    .summary = "Bring a store to the list of images in a file",
    .examples = {"brolga sync --store /shared/images images.toml",
                 "brolga sync --dry-run images.toml"},
    .arguments = {{"FILE", &given.list, "A TOML file with an [[image]] table for each image", "",
                   true},
                  store_argument(&given.store, "the one in the file"),
                  share_argument(&given.share),
                  {"--keep-others", &given.keep_others, "Leave names that the file does not list"},
                  force_argument(),
                  grace_argument(),
                  dry_run_argument()},
    .run = [] { return interruptibly(synchronise); },
});

}  // namespace
}  // namespace brolga::ctl
