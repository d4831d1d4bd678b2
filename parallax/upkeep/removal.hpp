#pragma once

#include <chrono>
#include <functional>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "parallax/store/lease.hpp"
#include "parallax/store/neighbours.hpp"
#include "parallax/upkeep/listing.hpp"

namespace brolga::parallax {

struct RemovalRules {
    bool dry_run = false;
    /// Disregards pins, grace periods, and the claims that yield to it.
    bool force = false;
    bool ignore_running = false;
    /// How long a public store keeps an image that has lost its last name, for the sake of jobs
    /// that could leave no mark; and any store, one that cannot be imported again, after its use.
    std::chrono::seconds grace = pin_lifetime;
};

/// What happened to an image, or in a dry run would.
struct Removal {
    std::string digest;
    std::vector<std::string> names;
    uint64_t size = 0;
    /// The user chose this very image.
    bool was_asked_for = false;
    /// Why its data stays for now; empty if it is gone.
    std::string kept_because;
    /// It stays for good, and not just for now.
    bool has_other_name = false;
    /// It stays only because another image rests on it.
    bool is_base = false;
    /// For a derived image, which exists nowhere else: its origin and former names.
    std::string history;
};

/// Takes things out of one store, beside any number of readers and importers.
class Remover {
public:
    /// Throws if a name, or an index that one leads to, is unreadable or damaged.
    Remover(Store store, const Options& options, RemovalRules rules);

    /// As it was at the start, less the names removed since.
    const Listing& listing() const { return listing_; }

    /// Removes the names, and then those of the images that have no other.
    std::vector<Removal> remove(const Selection& selection);

    /// Tries again those of `removals` that stayed for the sake of images which have gone since.
    void remove_freed_bases(std::vector<Removal>& removals);
    /// Removes images with no name, those unused for longer than `max_age`, and then the least
    /// recently used until the rest fit in `max_size`. An image with a given name always stays.
    std::vector<Removal> collect(std::optional<std::chrono::seconds> max_age,
                                 std::optional<uint64_t> max_size);

    /// Removes what killed importers, repairs and purges have left. Gives the bytes freed.
    uint64_t sweep();
    /// The part of that which is quick: tags, indexes and marks whose images are gone.
    void sweep_pointers();

private:
    using NamesByImage = std::map<std::string, std::vector<NameRecord>>;

    /// By base, as the store is now: the images that rest on it, and on which generation.
    using Dependants = std::multimap<std::string, std::pair<std::string, std::string>>;

    Dependants read_dependants() const;
    const ListedImage& listed(const std::string& digest) const;
    /// Names a listed image that rests on this one and is not among `going`; empty if there is
    /// none.
    std::string dependant_of(const std::string& digest, const std::set<std::string>& going) const;
    /// Calls `action` with an importer of `key` shut out. False if one is at work.
    bool with_lease(const std::string& key,
                    const std::function<void(std::unique_ptr<Lease>)>& action) const;
    NamesByImage read_names() const;
    /// The images that a name may mean, if its index has been lost.
    std::vector<std::string> possible_images(const NameRecord& name) const;
    std::vector<Neighbours::Name> names_elsewhere(const std::string& digest) const;
    /// The reason of the first claim that stands under the rules; empty if none does.
    std::string standing_claim(const Usage& usage, bool was_asked_for) const;
    /// These two are empty once the time is over. The first starts it if need be.
    std::string grace_left(const std::string& digest) const;
    std::string irreplaceable_grace_left(const ListedImage& image) const;
    /// In a public store, takes the image's names away and starts its grace period.
    void retire(Removal& removal, const std::set<std::string>& surviving_names,
                const std::map<std::string, NameRecord>& names);
    void forget(const std::vector<NameRecord>& names);
    void delete_data(std::vector<Removal>& removals);
    void delete_batch(const std::vector<Removal*>& batch);
    /// Why a withdrawn image must be put back; empty if it need not.
    std::string second_look(const Removal& removal, const StoreUsage& usage,
                            const NamesByImage& names, const Dependants& dependants) const;
    std::string withdrawn_record(const std::string& digest) const;
    void restore(const std::string& digest) const;
    uint64_t sweep_image(const std::string& digest);
    /// Takes the files of superseded generations on which thin images rest out of `names`.
    void spare_bases(const std::string& digest, const Usage& usage,
                     std::vector<std::string>& names) const;
    /// Why the files of an image that is not whole must stay; empty if they need not.
    std::string reason_to_keep_remains(const std::string& digest, const Usage& usage) const;
    /// For a manifest or an index, in this store.
    bool has_image_for(const std::string& digest) const;
    void sweep_marks();
    uint64_t discard(const std::string& path) const;

    const Store store_;
    const Options& options_;
    const RemovalRules rules_;
    const time_t now_;
    const Lease::Survey leases_;
    const Neighbours neighbours_;
    const std::map<std::string, std::vector<Neighbours::Name>> names_elsewhere_;
    Listing listing_;
    /// The digests of the images that have been removed, or in a dry run would have been.
    std::set<std::string> gone_;
};

}  // namespace brolga::parallax
