#pragma once

#include <chrono>
#include <condition_variable>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <thread>

#include "base/fd.hpp"
#include "base/variables.hpp"
#include "parallax/store/store.hpp"

namespace brolga::parallax {

struct LeaseTiming {
    /// An owner that is silent for so long is taken for dead.
    std::chrono::milliseconds lifetime;
    /// The longest wait.
    std::chrono::seconds patience;
    /// How many may be waiting at once.
    unsigned nodes;
};

LeaseTiming lease_timing(const Variables& variables, std::chrono::seconds patience);

/// The right to do one piece of work in a store, shown by a file that its owner keeps rewriting.
/// It only saves effort: if two processes ever have one, both may finish, and no harm is done.
class Lease {
public:
    /// Waits for the lease `key`, or gives nothing as soon as `done` says that there is no more
    /// need. `task` completes "waiting for USER to ...".
    static std::unique_ptr<Lease> take(const Store& store, const std::string& key,
                                       const std::string& task, const std::function<bool()>& done,
                                       const LeaseTiming& timing);

    /// What each of a store's leases said at one moment, by path.
    struct Survey {
        std::map<std::string, std::string> texts;
        std::chrono::steady_clock::time_point time = std::chrono::steady_clock::now();
    };
    static Survey survey(const Store& store);
    /// Gives nothing if its owner is alive. It may watch a silent one until a lease's lifetime
    /// has passed since the survey, so that any number of them cost one wait.
    static std::unique_ptr<Lease> take_if_free(const Store& store, const std::string& key,
                                               const Survey& survey, const LeaseTiming& timing);

    /// `take` for the lease under which an image's directory may be changed.
    static std::unique_ptr<Lease> take_for_image(const Store& store, const std::string& digest,
                                                 const std::string& name,
                                                 const std::function<bool()>& done,
                                                 const LeaseTiming& timing) {
        return take(store, key_for_image(digest), "import " + name, done, timing);
    }
    static std::string key_for_image(const std::string& digest);

    Lease(std::string stem, unsigned number, std::chrono::milliseconds lifetime);
    Lease(const Lease&) = delete;
    Lease& operator=(const Lease&) = delete;
    ~Lease();

private:
    /// Our file, unless a process that took us for dead has removed it or made it anew.
    Fd open_own_file() const noexcept;
    void renew(uint64_t beat) const noexcept;

    const std::string stem_;
    const unsigned number_;
    const std::string text_;
    std::mutex mutex_;
    std::condition_variable wake_;
    bool released_ = false;
    std::thread renewer_;
};

/// How long a waiter lets pass between two looks at a lease, before jitter.
std::chrono::milliseconds polling_interval(std::chrono::milliseconds waited, unsigned nodes);

}  // namespace brolga::parallax
