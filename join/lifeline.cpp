#include "join/lifeline.hpp"

#include <poll.h>
#include <sys/ioctl.h>

#include "base/error.hpp"
#include "join/protocol.hpp"

namespace brolga::join {

namespace {

bool has_unread_bytes(const Fd& socket) {
    int count = 0;
    return ioctl(socket.get(), FIONREAD, &count) == 0 && count > 0;
}

}  // namespace

Lifeline::Lifeline(bool saves) {
    SocketPair line = make_socket_pair();
    SocketPair saver = saves ? make_socket_pair() : SocketPair();
    SocketPair parcel = make_socket_pair();
    std::vector<int> ends{line.theirs.get()};
    if (saves) {
        ends.push_back(saver.theirs.get());
    }
    if (!wire::send(parcel.ours.get(), {"ends"}, ends)) {
        throw SystemError("cannot make the helper's lifeline");
    }
    ours_ = std::move(line.ours);
    saver_ = std::move(saver.ours);
    parcel_ = std::move(parcel.theirs);
}

void Lifeline::leave() {
    ours_.reset();
}

std::vector<Fd> Lifeline::take_helpers_ends() {
    auto message = wire::receive(parcel_.get(), Deadline::after({}));
    if (!message || message->fds.empty()) {
        throw Error("cannot take the helper's lifeline from slurmstepd");
    }
    return std::move(message->fds);
}

void Lifeline::stop_helper(Deadline deadline) const {
    shutdown(ours_.get(), SHUT_WR);
    if (helper_was_started()) {
        pollfd closed{ours_.get(), POLLRDHUP, 0};
        TEMP_FAILURE_RETRY(poll(&closed, 1, deadline.poll_timeout()));
    }
}

bool Lifeline::helper_was_cut_short() const {
    return helper_was_started() && !has_unread_bytes(ours_);
}

bool Lifeline::helper_was_started() const {
    return !has_unread_bytes(parcel_);
}

}  // namespace brolga::join
