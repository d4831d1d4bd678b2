#include "parallax/fuse/server.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/mount.h>
#include <sys/syscall.h>

#include <algorithm>
#include <future>

#include "base/fuse_mount.hpp"
#include "base/text.hpp"
#include "parallax/common/resources.hpp"
#include "parallax/fuse/session.hpp"
#include "parallax/fuse/shelf.hpp"

namespace brolga::parallax::fuse {

namespace {

// From linux/mount.h, which clashes with older releases' sys/mount.h.
constexpr unsigned clone_tree = 1;
constexpr unsigned move_from_descriptor = 4;

struct Allowance {
    unsigned cpus = 1;
    size_t cache_bytes = 0;
};

/// The server's memory counts against the job's limit.
Allowance find_allowance() {
    const CgroupLimits limits = own_cgroup_limits();
    const uint64_t cpus = std::min(allowed_cpus(), limits.cpus);
    return {static_cast<unsigned>(std::clamp<uint64_t>(cpus, 1, 16)),
            std::clamp<uint64_t>(limits.memory / 16, 4 << 20, 32 << 20)};
}

class Server {
public:
    Server(const std::string& image, uint64_t offset, bool is_stored, const Assignment& assignment)
        : image_(image),
          assignment_(assignment),
          // Each of these three waits for the store.
          recollection_(std::async(prefetch::recall, assignment.prefetch)),
          bytecode_(std::async(BytecodeFile::open, assignment.bytecode)),
          volume_(image, offset, is_stored) {}

    void run(const std::string& target) {
        AttachedBytecode bytecode = attach_bytecode(volume_, bytecode_.get());
        prepare(volume_.key() + identity_of(bytecode));
        const Allowance allowance = find_allowance();
        Filesystem filesystem(volume_, allowance.cache_bytes, allowance.cpus, std::move(bytecode));
        is_resumed_ = mount_.tree && syscall(SYS_move_mount, mount_.tree.get(), "", AT_FDCWD,
                                             target.c_str(), move_from_descriptor) == 0;
        if (!is_resumed_) {
            mount_ = {.key = mount_.key,
                      .commands = {assignment_.command},
                      .device = mount_fuse("brolga", target, MS_RDONLY)};
        }
        // Threads also wait for the store, so there are more of them than CPUs.
        auto session = std::make_unique<Session>(filesystem, image_, mount_.device.get(),
                                                 2 * allowance.cpus + 2);
        if (!wait_for_hand_over(*session)) {
            return;
        }
        mount_.tree = Fd(static_cast<int>(
            syscall(SYS_open_tree, AT_FDCWD, target.c_str(), clone_tree | O_CLOEXEC)));
        session.reset();
        put_on_shelf(assignment_.control, mount_);
        mount_ = {};
        shutdown(assignment_.control, SHUT_WR);
        // To end now would look like a crash.
        wait_readable({assignment_.control}, Deadline::never());
    }

private:
    void prepare(const std::string& key) {
        auto earlier = take_from_shelf(Fd(assignment_.shelf).get(), key);
        const bool is_cached = earlier && std::erase(earlier->commands, assignment_.command) > 0;
        mount_ = earlier ? std::move(*earlier) : IdleMount{.key = key};
        mount_.commands.push_back(assignment_.command);
        using prefetch::Cached;
        const Cached cached = is_cached ? Cached::this_start
                              : earlier ? Cached::something
                                        : Cached::nothing;
        volume_.read_through(prefetcher_.emplace(volume_.source(), assignment_.prefetch,
                                                 recollection_.get(), cached));
    }

    /// False if it is unmounted first.
    bool wait_for_hand_over(const Session& session) {
        for (int control = assignment_.control;;) {
            const auto event = wait_readable({session.end_fd(), control}, prefetcher_->next_save());
            if (event == 0) {
                return false;
            }
            if (!event) {
                prefetcher_->save();
            } else if (const auto order = wire::receive(control, Deadline::never())) {
                prefetcher_->finish();
                wire::send(control,
                           {(is_resumed_ ? "took over an earlier step's mount, and " : "") +
                            prefetcher_->report()});
                if (order->words[0] == hand_over_word) {
                    return true;
                }
            } else {
                control = -1;
            }
        }
    }

    const std::string& image_;
    const Assignment& assignment_;
    std::future<prefetch::Recollection> recollection_;
    std::future<BytecodeFile> bytecode_;
    Volume volume_;
    std::optional<prefetch::Prefetcher> prefetcher_;
    IdleMount mount_;
    bool is_resumed_ = false;
};

}  // namespace

void serve(const std::string& image, uint64_t offset, const std::string& target, bool is_stored,
           const Assignment& assignment) {
    try {
        Server(image, offset, is_stored, assignment).run(target);
    } catch (const BadInput& fault) {
        throw damage(image, fault);
    }
}

}  // namespace brolga::parallax::fuse
