#include "join/lifeline.hpp"

#include <poll.h>
#include <sys/ioctl.h>

#include "base/error.hpp"
#include "join/protocol.hpp"

namespace brolga::join {

namespace {

constexpr std::string_view wants_time = "t";
constexpr std::string_view done = "ok";

size_t unread_bytes(const Fd& socket) {
    int count = 0;
    return ioctl(socket.get(), FIONREAD, &count) == 0 ? count : 0;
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

void Lifeline::stop_helper(Deadline deadline, Deadline extended) const {
    shutdown(ours_.get(), SHUT_WR);
    pollfd closed{ours_.get(), POLLRDHUP, 0};
    if (helper_was_started() &&
        TEMP_FAILURE_RETRY(poll(&closed, 1, deadline.poll_timeout())) == 0 &&
        unread_bytes(ours_) == wants_time.size()) {
        TEMP_FAILURE_RETRY(poll(&closed, 1, extended.poll_timeout()));
    }
}

bool Lifeline::helper_was_cut_short() const {
    return helper_was_started() && unread_bytes(ours_) < done.size();
}

bool Lifeline::helper_was_started() const {
    return unread_bytes(parcel_) == 0;
}

void ask_for_time(int lifeline) {
    send(lifeline, wants_time.data(), wants_time.size(), MSG_NOSIGNAL);
}

void say_done(int lifeline) {
    send(lifeline, done.data(), done.size(), MSG_NOSIGNAL);
}

}  // namespace brolga::join
