#pragma once

#include <chrono>
#include <ctime>
#include <map>
#include <string>
#include <vector>

#include "parallax/store/store.hpp"

// The marks in a store's "use" directory, by which jobs keep their images from being removed.
// Where a user cannot write there, no mark is made, and the store's grace period serves instead.
namespace brolga::parallax {

/// Without renewal, which long jobs make hourly.
inline constexpr std::chrono::hours hold_lifetime{6};
inline constexpr std::chrono::hours pin_lifetime{14 * 24};

/// Marks an image as being read, until this object goes.
class Hold {
public:
    Hold(Store store, std::string digest);
    /// For a process with these variables. The nodes of a wide step share one mark, which lapses
    /// and is never removed, so that thousands of them do not write to one directory at once.
    Hold(Store store, std::string digest, const Variables& variables);
    Hold(const Hold&) = delete;
    Hold& operator=(const Hold&) = delete;
    ~Hold();

    void renew() const;
    /// Of the mark that is this object's own to remove.
    std::string path() const { return store_.path(name_); }

private:
    bool renew_shared_mark() const;

    const Store store_;
    const std::string digest_;
    const std::string name_;
    const bool shares_mark_;
};

/// Marks an image as wanted by a job that may wait in the queue. With a `token`, the mark is that
/// job's alone; without, it is shared by all of the user's jobs.
void mark_queued(const Store& store, const std::string& digest, const std::string& token);
void unmark_queued(const Store& store, const std::string& digest, const std::string& token);

/// What the marks say about one image.
struct Usage {
    /// By the filesystem's clock; 0 if no use was recorded.
    time_t last_use = 0;
    /// The same in full precision, to tell whether a mark has been made since.
    std::pair<time_t, long> newest_mark;
    /// Such as "alice on node7". Empty if nobody holds, or has pinned, the image.
    std::string running;
    std::string queued;
    /// The paths of its marks, and of those among them that no longer mean anything.
    std::vector<std::string> marks;
    std::vector<std::string> lapsed;
};

/// By digest, for every image or for `only` one.
std::map<std::string, Usage> read_usage(const Store& store, time_t now,
                                        const std::string& only = {});
/// The time that the filesystem gives to a file written now. Needs the right to write.
time_t filesystem_time(const Store& store);

}  // namespace brolga::parallax
