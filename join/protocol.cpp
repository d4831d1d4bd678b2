#include "join/protocol.hpp"

#include <array>

#include "base/error.hpp"
#include "base/layout.hpp"

namespace brolga::join {

SocketPair make_socket_pair() {
    std::array<int, 2> ends{};
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
        throw SystemError("cannot make a socket pair");
    }
    return {Fd(ends[0]), Fd(ends[1])};
}

std::string node_name(const Variables& variables) {
    return value_or(variables, "SLURMD_NODENAME", host_name());
}

std::optional<std::string> without_batch_guard(const Variables& variables) {
    const std::string_view guard = batch_guard_value;
    const auto found = variables.find(batch_guard_variable);
    if (found == variables.end() || found->second == guard) {
        return std::nullopt;
    }
    return found->second.substr(found->second.starts_with(guard) ? guard.size() : 0);
}

}  // namespace brolga::join
