#pragma once

#include <sys/socket.h>

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/deadline.hpp"
#include "base/fd.hpp"

// Messages between Brolga's processes, over Unix sockets. The static guest program compiles this
// file too, so it uses nothing else from the library and reports failure by its return values.
namespace brolga::wire {

using Words = std::vector<std::string>;

inline constexpr size_t size_limit = 8 << 20;
inline constexpr size_t descriptor_limit = 64;

struct Message {
    Words words;
    std::vector<Fd> fds;
};

/// Any bytes survive, and a packed list can be a word of another.
std::string pack(const Words& words);
std::optional<Words> unpack(std::string_view bytes);

bool send(int socket, const Words& words, const std::vector<int>& fds = {});
/// Nothing if the peer has gone, sent nonsense or missed the deadline.
std::optional<Message> receive(int socket, Deadline deadline);

/// An address that starts with "@" is in the abstract namespace. Failure leaves errno set.
Fd make_socket();
bool listen_on(int socket, std::string_view address);
Fd connect_to(std::string_view address);
/// An empty Fd unless the caller has our own user id.
Fd accept_own(int listener);

ucred peer_of(int socket);

}  // namespace brolga::wire
