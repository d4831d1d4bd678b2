#pragma once

#include <future>

#include "parallax/common/channel.hpp"

// What only pays on a filesystem of this machine.
namespace brolga::parallax {

bool is_on_local_filesystem(int fd);

/// Syncs a local file now and then while it grows. Starting writeback only moves the data into the
/// disk's own cache, which the final sync would otherwise have to empty all at once.
class BackgroundSync {
public:
    explicit BackgroundSync(int fd);
    BackgroundSync(const BackgroundSync&) = delete;
    BackgroundSync& operator=(const BackgroundSync&) = delete;
    ~BackgroundSync() { end_.abandon(); }

    /// Throws if a sync failed, as the system reports such a failure only once.
    void finish();

private:
    Channel<bool> end_;
    std::future<void> worker_;
};

}  // namespace brolga::parallax
