#pragma once

#include <chrono>
#include <functional>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "parallax/store/lease.hpp"
#include "parallax/store/listing.hpp"

namespace brolga::parallax {

struct RemovalRules {
    bool dry_run = false;
    /// Disregards pins and the grace period. Nothing disregards a running job.
    bool force = false;
    /// How long a public store keeps an image that has lost its last name, for the sake of jobs
    /// that could leave no mark.
    std::chrono::seconds grace = pin_lifetime;
};

/// What happened to an image, or in a dry run would.
struct Removal {
    std::string digest;
    std::vector<std::string> names;
    uint64_t size = 0;
    /// Why its data stays for now; empty if it is gone.
    std::string kept_because;
    /// It stays for good, and not just for now.
    bool has_other_name = false;
};

/// Takes things out of one store, beside any number of readers and importers.
class Remover {
public:
    Remover(const Store& store, const Options& options, RemovalRules rules);

    /// As it was at the start, less the names removed since.
    const Listing& listing() const { return listing_; }

    /// Removes the names, and then those of the images that have no other.
    std::vector<Removal> remove(const Selection& selection);

    /// Removes images with no name, those unused for longer than `max_age`, and then the least
    /// recently used until the rest fit in `max_size`. An image with a given name always stays.
    std::vector<Removal> collect(std::optional<std::chrono::seconds> max_age,
                                 std::optional<uint64_t> max_size);

    /// Removes what killed importers, repairs and purges have left. Gives the bytes freed.
    uint64_t sweep();
    /// The part of that which is quick: tags, indexes and marks whose images are gone.
    void sweep_pointers();

private:
    /// Calls `action` with an importer of `key` shut out. False if one is at work.
    bool with_lease(const std::string& key,
                    const std::function<void(std::unique_ptr<Lease>)>& action) const;
    static Usage usage_of(const std::map<std::string, Usage>& all, const std::string& digest);
    std::string job_using(const Usage& usage) const;
    /// Starts the image's grace period if need be. Empty once that is over.
    std::string grace_left(const std::string& digest) const;
    void forget(const std::set<std::string>& names);
    void delete_data(std::vector<Removal>& removals);
    void delete_batch(const std::vector<Removal*>& batch);
    uint64_t sweep_image(const std::string& digest);
    uint64_t discard(const std::string& path) const;

    const Store store_;
    const Options& options_;
    const RemovalRules rules_;
    const time_t now_;
    const std::map<std::string, Usage> usage_;
    Listing listing_;
};

}  // namespace brolga::parallax
