#pragma once

#include <chrono>
#include <ctime>
#include <map>
#include <string>
#include <vector>

#include "parallax/store/marks.hpp"

// What a store's marks say about its images.
namespace brolga::parallax {

/// How long a mark counts where Slurm cannot say more. Long jobs renew theirs hourly.
inline constexpr std::chrono::hours running_mark_lifetime{6};
inline constexpr std::chrono::hours pin_lifetime{14 * 24};

/// One reason to keep an image.
struct ImageClaim {
    Mark::Kind kind = Mark::Kind::running;
    /// For the user, such as "bob has given it a name in another store".
    std::string reason;
    /// It may be stale, or be a mere reader's word against that of the store's owner.
    bool yields_to_force = false;
    /// Made in a public store by somebody who cannot write to it.
    bool is_a_readers = false;
    /// Of its mark.
    std::string path;
    std::string generation;
};

struct Usage {
    /// By the filesystem's clock; 0 if no use was recorded.
    time_t last_use = 0;
    /// The same in full precision, to tell whether a mark has been made since.
    std::pair<time_t, long> newest_mark;
    std::vector<ImageClaim> claims;
    /// The paths of its marks, and of those among them that no longer mean anything.
    std::vector<std::string> marks;
    std::vector<std::string> lapsed;

    bool has_claim(Mark::Kind kind) const;
};

struct StoreUsage {
    /// By digest. A pin on an index is a claim on its images too.
    std::map<std::string, Usage> images;
    /// The paths of whatever else lies among the marks.
    std::vector<std::string> strays;

    Usage of(const std::string& digest) const;
};

/// It asks Slurm about the marks that name a job.
StoreUsage read_usage(const Store& store, time_t now);
/// Adds what an image's record, at `path`, says of a launch that could make no mark.
void add_stamp(Usage& usage, const std::string& path, time_t now);

/// The time that the filesystem gives to a file written now. Needs the right to write.
time_t filesystem_time(const Store& store);

}  // namespace brolga::parallax
