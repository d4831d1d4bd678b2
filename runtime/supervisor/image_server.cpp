#include "runtime/supervisor/image_server.hpp"

#include <fmt/core.h>

#include "base/log.hpp"
#include "parallax/fuse/assignment.hpp"
#include "parallax/prefetch/inbox.hpp"
#include "runtime/jobs/discovery.hpp"
#include "runtime/jobs/holder_protocol.hpp"
#include "runtime/keeper/mounts/server_assignment.hpp"
#include "runtime/results/worker.hpp"
#include "runtime/supervisor/broadcast.hpp"
#include "runtime/supervisor/layer_directory.hpp"

namespace brolga::runtime {

using namespace std::chrono_literals;

ImageServer::~ImageServer() {
    sender_.stop();
    if (!inbox_.empty()) {
        parallax::prefetch::remove_inbox(inbox_);
    }
}

void ImageServer::note(const InboxMade& event, std::vector<Fd> fds) {
    inbox_ = event.path;
    inbox_lock_ = std::move(fds.at(0));
    sweep_layers(inbox_parent);
}

void ImageServer::note(const ServerStarted& event, std::vector<Fd> fds) {
    control_ = std::move(fds.at(0));
    reuses_mounts_ = event.reuses_mounts;
    is_verbose_ = event.is_verbose;
    if (fds.size() > 1) {
        sender_ = fork_worker([&] {
            log::set_verbose(event.is_verbose);
            send_broadcast(step_, event, inbox_, fds[1].get());
            return 0;
        });
    }
}

void ImageServer::finish(bool needs_image) {
    namespace fuse = parallax::fuse;
    const bool takes_mount = control_ && reuses_mounts_ && !needs_image &&
                             connect_to_own(step_.job, holder_kind, shelf_label);
    // The server may hang in the store.
    const Deadline deadline = Deadline::after(2s);
    if (!wire::send(control_.get(), {takes_mount ? fuse::hand_over_word : fuse::finish_word})) {
        return;
    }
    const auto report = wire::receive(control_.get(), deadline);
    if (report && is_verbose_) {
        log::set_verbose(true);
        log::debug(
            fmt::format("image on {}: {}", join::node_name(step_.variables), report->words[0]));
    }
    if (report && takes_mount) {
        mount_ = fuse::receive_mount(control_.get(), deadline);
    }
    // A mount that came late would otherwise stay in the socket, with nobody to serve it.
    if (takes_mount && !mount_) {
        control_.reset();
    }
}

void ImageServer::shelve_mount() {
    if (mount_) {
        put_on_shelf(connect_to_own(step_.job, holder_kind, shelf_label).get(), *mount_);
        mount_.reset();
    }
}

void ImageServer::reap_sender() {
    if (sender_.pid() > 0) {
        sender_.wait(Deadline::after({}));
    }
}

void ImageServer::await_broadcast(const std::function<void()>& if_slow) {
    if (sender_.pid() > 0 && !sender_.wait(Deadline::after(5s))) {
        if_slow();
        sender_.wait(Deadline::after(55s));
    }
}

}  // namespace brolga::runtime
