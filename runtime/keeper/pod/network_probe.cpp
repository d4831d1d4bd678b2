#include "runtime/keeper/pod/network_probe.hpp"

#include <fmt/core.h>
#include <netinet/in.h>
#include <poll.h>
#include <strings.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>

#include "base/fd.hpp"
#include "base/text.hpp"

namespace brolga::runtime {

namespace {

/// An empty Fd, with errno set, on failure.
template <typename Address>
Fd connect_before(int family, const Address& address, Deadline deadline) {
    Fd connection(socket(family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
    if (!connection || (connect(connection.get(), reinterpret_cast<const sockaddr*>(&address),
                                sizeof address) != 0 &&
                        errno != EINPROGRESS)) {
        return {};
    }
    int code = ETIMEDOUT;
    socklen_t size = sizeof code;
    pollfd watched{connection.get(), POLLOUT, 0};
    if (poll(&watched, 1, deadline.poll_timeout()) == 1) {
        getsockopt(connection.get(), SOL_SOCKET, SO_ERROR, &code, &size);
    }
    errno = code;
    return code == 0 ? std::move(connection) : Fd();
}

Fd connect_to_loopback(uint16_t port, Deadline deadline) {
    const sockaddr_in old{
        .sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
    Fd connection = connect_before(AF_INET, old, deadline);
    const int code = errno;
    if (!connection) {
        // A server that binds "localhost" may have taken only this one.
        const sockaddr_in6 modern{
            .sin6_family = AF_INET6, .sin6_port = htons(port), .sin6_addr = in6addr_loopback};
        connection = connect_before(AF_INET6, modern, deadline);
    }
    if (!connection) {
        throw SystemError(fmt::format("cannot connect to port {}", port), code);
    }
    return connection;
}

/// Containers have the host's network, where anyone may have taken the port first.
bool is_another_users(uint16_t port) {
    constexpr std::string_view listening = "0A";
    const std::string ending = fmt::format(":{:04X}", port);
    bool is_taken = false;
    for (const char* table : {"/proc/net/tcp", "/proc/net/tcp6"}) {
        for (const std::string& line :
             split(read_file_if_exists(table, 256 << 20).value_or(""), '\n')) {
            // The second, fourth and eighth are the local address, the state and the owner.
            const std::vector<std::string> fields = split(line, ' ');
            if (fields.size() < 8 || !fields[1].ends_with(ending) || fields[3] != listening) {
                continue;
            }
            if (parse_number<uid_t>(fields[7]) == geteuid()) {
                return false;
            }
            is_taken = true;
        }
    }
    return is_taken;
}

std::string request_for(const pod::Probe& probe, uint16_t port) {
    std::vector<std::string> headers = probe.headers;
    const auto is_host = [](const std::string& header) {
        return strncasecmp(header.c_str(), "Host:", 5) == 0;
    };
    if (std::none_of(headers.begin(), headers.end(), is_host)) {
        headers.push_back(fmt::format("Host: localhost:{}", port));
    }
    return fmt::format("GET {} HTTP/1.1\r\n{}\r\nConnection: close\r\n\r\n", probe.path,
                       joined(headers, "\r\n"));
}

std::string read_first_line(int connection, Deadline deadline) {
    std::string answer;
    std::array<char, 4096> buffer{};
    while (answer.find('\n') == std::string::npos && answer.size() < buffer.size() &&
           wait_readable({connection}, deadline)) {
        const ssize_t count = read(connection, buffer.data(), buffer.size());
        if (count <= 0) {
            break;
        }
        answer.append(buffer.data(), count);
    }
    return answer.substr(0, answer.find_first_of("\r\n"));
}

}  // namespace

std::optional<std::string> try_network_probe(const pod::Probe& probe, uint16_t port) try {
    const Deadline deadline = Deadline::after(std::chrono::seconds(probe.timeout));
    const Fd connection = connect_to_loopback(port, deadline);
    if (is_another_users(port)) {
        return fmt::format("another user's server has port {}", port);
    }
    if (probe.kind == pod::Probe::Kind::tcp) {
        return std::nullopt;
    }
    const std::string request = request_for(probe, port);
    if (send(connection.get(), request.data(), request.size(), MSG_NOSIGNAL) < 0) {
        throw SystemError("cannot send the request");
    }
    const std::string line = read_first_line(connection.get(), deadline);
    const std::vector<std::string> words = split(line, ' ');
    const int status =
        line.starts_with("HTTP/") && words.size() > 1 ? parse_number<int>(words[1]).value_or(0) : 0;
    if (status >= 200 && status < 400) {
        return std::nullopt;
    }
    return fmt::format("GET {} got {}", probe.path,
                       line.empty() ? "no answer" : quote(line.substr(0, 100)));
} catch (const SystemError& error) {
    return error.what();
}

}  // namespace brolga::runtime
