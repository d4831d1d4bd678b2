#pragma once

#include <chrono>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/variables.hpp"
#include "parallax/common/convert_settings.hpp"

// What the site, the user and the job have chosen about images.
namespace brolga::parallax {

enum class PullPolicy { missing, newer, always, never };

PullPolicy parse_pull_policy(const std::string& name);

/// Who chose a store's directory, which decides whose files are trusted there.
enum class StoreKind {
    /// The user, with EDF_IMAGESTORE or --store.
    chosen,
    /// The site's default for this user. Nobody else may own it.
    personal,
    project,
    site,
    /// Somebody else's, which the user reads through EDF_IMAGESTORE_PATH.
    added
};

/// Who can use a store. It is settled when the store is made.
enum class Audience { owner, group, everyone };

/// Which images a site lets jobs run. `pin` and `acquire` keep to it.
enum class Admission { any, site_stores, verified };

/// What an image is used by. Outside Slurm, `job` is 0.
struct JobStep {
    std::string cluster;
    uint32_t job = 0;
    /// Nothing for a container that lasts as long as the job.
    std::optional<uint32_t> step;
};

struct Options {
    /// Searched in order.
    std::vector<std::string> stores;
    /// The user's other stores, when one was singled out. Their names still keep images.
    std::vector<std::string> unsearched_stores;
    /// Where a missing image is imported to; empty for a throwaway copy (EDF_IMAGESTORE=void).
    std::string import_store;
    PullPolicy pull = PullPolicy::missing;
    /// The user's variables: HOME, credential files, proxies.
    Variables variables;
    std::vector<std::string> insecure_registries;
    std::chrono::seconds import_timeout{3600};
    std::chrono::seconds registry_timeout{3};

    /// By directory; a store that is not listed was `chosen`.
    std::map<std::string, StoreKind> store_kinds;
    /// For a store that does not exist yet; by default its kind and its directory's mode decide.
    std::optional<Audience> audience;
    /// Such as "linux/arm64"; empty for this machine's.
    std::string platform;
    /// False if the job starts at once, so that `pin` need not keep its image for days.
    bool job_may_queue = true;
    /// Set when the image is about to run.
    std::optional<JobStep> launch;
    /// The job may be requeued, or be one of an array, so `acquire` keeps its pin fresh.
    bool job_may_run_again = false;
    /// For a job that starts only once: `pin` makes a pin of its own, which `acquire` removes.
    std::string pin_token;
    /// The Lustre layout of new image files; 0 keeps the directory's.
    int stripe_count = 0;
    long stripe_size = 0;
    ConvertSettings conversion;
    /// The program that gives `containers-storage:` images.
    std::string podman = "podman";
    Admission admission = Admission::any;

    StoreKind kind_of(const std::string& store) const;
    bool is_site_store(const std::string& store) const { return kind_of(store) == StoreKind::site; }
    /// Where temporary files go.
    std::string temporary_directory() const { return value_or(variables, "TMPDIR", "/var/tmp"); }
};

}  // namespace brolga::parallax
