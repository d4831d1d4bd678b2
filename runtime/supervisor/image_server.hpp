#pragma once

#include <functional>
#include <optional>

#include "base/process.hpp"
#include "parallax/fuse/shelf.hpp"
#include "runtime/keeper/process/events.hpp"

namespace brolga::runtime {

/// A supervisor's dealings with the FUSE server of its main container, and with the broadcast.
class ImageServer {
public:
    explicit ImageServer(const join::Step& step) : step_(step) {}
    ImageServer(const ImageServer&) = delete;
    ImageServer& operator=(const ImageServer&) = delete;
    ~ImageServer();

    /// `fds` are those that came with the event.
    void note(const InboxMade& event, std::vector<Fd> fds);
    void note(const ServerStarted& event, std::vector<Fd> fds);

    /// After the last task: has the server write its record, and shows what it has read. If the job
    /// has a shelf here, and nothing `needs_image` any more, takes the mount from the server.
    void finish(bool needs_image);
    bool has_mount() const { return mount_.has_value(); }
    /// Fails whoever still waits for the mount.
    void drop_mount() { mount_.reset(); }
    /// Once nobody uses it.
    void shelve_mount();

    /// Of the process that broadcasts, if any.
    pid_t sender() const { return sender_.pid(); }
    void reap_sender();
    /// Other nodes may need the broadcast for longer than this one has run.
    void await_broadcast(const std::function<void()>& if_slow);

private:
    const join::Step& step_;
    std::string inbox_;
    Fd inbox_lock_;
    Fd control_;
    Process sender_;
    bool reuses_mounts_ = false;
    bool is_verbose_ = false;
    std::optional<parallax::fuse::IdleMount> mount_;
};

}  // namespace brolga::runtime
