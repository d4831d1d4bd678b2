#include "base/wire.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/un.h>

#include <array>
#include <cstdint>
#include <cstring>

namespace brolga::wire {

namespace {

using Length = uint32_t;

struct alignas(cmsghdr) Control {
    std::array<char, CMSG_SPACE(descriptor_limit * sizeof(int))> bytes{};
};

void take_descriptors(msghdr& header, std::vector<Fd>& fds) {
    for (cmsghdr* part = CMSG_FIRSTHDR(&header); part != nullptr;
         part = CMSG_NXTHDR(&header, part)) {
        if (part->cmsg_level != SOL_SOCKET || part->cmsg_type != SCM_RIGHTS) {
            continue;
        }
        for (size_t at = 0; CMSG_LEN(at) < part->cmsg_len; at += sizeof(int)) {
            int fd = -1;
            std::memcpy(&fd, CMSG_DATA(part) + at, sizeof fd);
            fds.emplace_back(fd);
        }
    }
}

bool receive_exactly(int socket, void* buffer, size_t size, std::vector<Fd>& fds,
                     Deadline deadline) {
    for (size_t done = 0; done < size;) {
        pollfd watched{socket, POLLIN, 0};
        if (TEMP_FAILURE_RETRY(poll(&watched, 1, deadline.poll_timeout())) <= 0) {
            return false;
        }
        iovec piece{static_cast<char*>(buffer) + done, size - done};
        Control control;
        msghdr header{.msg_iov = &piece,
                      .msg_iovlen = 1,
                      .msg_control = control.bytes.data(),
                      .msg_controllen = control.bytes.size()};
        const ssize_t count = TEMP_FAILURE_RETRY(recvmsg(socket, &header, MSG_CMSG_CLOEXEC));
        if (count <= 0) {
            return false;
        }
        take_descriptors(header, fds);
        done += count;
    }
    return true;
}

/// Calls bind or connect.
template <typename Call>
bool with_address(Call call, int socket, std::string_view address) {
    sockaddr_un name{.sun_family = AF_UNIX};
    if (address.size() >= sizeof name.sun_path) {
        errno = ENAMETOOLONG;
        return false;
    }
    address.copy(name.sun_path, address.size());
    if (address.starts_with('@')) {
        name.sun_path[0] = '\0';
    }
    const auto size = static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + address.size());
    return call(socket, reinterpret_cast<const sockaddr*>(&name), size) == 0;
}

}  // namespace

std::string pack(const Words& words) {
    std::string bytes;
    for (const std::string& word : words) {
        const auto length = static_cast<Length>(word.size());
        bytes.append(reinterpret_cast<const char*>(&length), sizeof length).append(word);
    }
    return bytes;
}

std::optional<Words> unpack(std::string_view bytes) {
    Words words;
    while (!bytes.empty()) {
        Length length = 0;
        if (bytes.size() < sizeof length) {
            return std::nullopt;
        }
        std::memcpy(&length, bytes.data(), sizeof length);
        bytes.remove_prefix(sizeof length);
        if (bytes.size() < length) {
            return std::nullopt;
        }
        words.emplace_back(bytes.substr(0, length));
        bytes.remove_prefix(length);
    }
    return words;
}

bool send(int socket, const Words& words, const std::vector<int>& fds) {
    std::string bytes = pack({pack(words)});
    if (bytes.size() > size_limit || fds.size() > descriptor_limit) {
        errno = EMSGSIZE;
        return false;
    }
    for (size_t done = 0; done < bytes.size();) {
        iovec piece{bytes.data() + done, bytes.size() - done};
        msghdr header{.msg_iov = &piece, .msg_iovlen = 1};
        Control control;
        if (done == 0 && !fds.empty()) {
            const size_t size = fds.size() * sizeof(int);
            header.msg_control = control.bytes.data();
            header.msg_controllen = CMSG_SPACE(size);
            cmsghdr* part = CMSG_FIRSTHDR(&header);
            part->cmsg_level = SOL_SOCKET;
            part->cmsg_type = SCM_RIGHTS;
            part->cmsg_len = CMSG_LEN(size);
            std::memcpy(CMSG_DATA(part), fds.data(), size);
        }
        const ssize_t count = TEMP_FAILURE_RETRY(sendmsg(socket, &header, MSG_NOSIGNAL));
        if (count < 0) {
            return false;
        }
        done += count;
    }
    return true;
}

std::optional<Message> receive(int socket, Deadline deadline) {
    Message message;
    Length length = 0;
    if (!receive_exactly(socket, &length, sizeof length, message.fds, deadline) ||
        length > size_limit) {
        return std::nullopt;
    }
    std::string bytes(length, '\0');
    if (!receive_exactly(socket, bytes.data(), length, message.fds, deadline)) {
        return std::nullopt;
    }
    auto words = unpack(bytes);
    if (!words || words->empty()) {
        return std::nullopt;
    }
    message.words = std::move(*words);
    return message;
}

Fd make_socket() {
    return Fd(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
}

bool listen_on(int socket, std::string_view address) {
    return with_address(bind, socket, address) && listen(socket, SOMAXCONN) == 0;
}

Fd connect_to(std::string_view address) {
    // Without blocking, so that a listener that never accepts cannot hold us.
    Fd connection(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
    if (!connection || !with_address(connect, connection.get(), address) ||
        fcntl(connection.get(), F_SETFL, 0) != 0) {
        return {};
    }
    return connection;
}

Fd accept_own(int listener) {
    Fd connection(accept4(listener, nullptr, nullptr, SOCK_CLOEXEC));
    if (!connection || peer_of(connection.get()).uid != geteuid()) {
        return {};
    }
    return connection;
}

ucred peer_of(int socket) {
    ucred peer{.pid = 0, .uid = static_cast<uid_t>(-1), .gid = static_cast<gid_t>(-1)};
    socklen_t size = sizeof peer;
    getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size);
    return peer;
}

}  // namespace brolga::wire
