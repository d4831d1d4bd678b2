#include "runtime/keeper/process/channel.hpp"

#include <fcntl.h>
#include <fmt/core.h>

#include "base/log.hpp"

namespace brolga::runtime {

void SupervisorChannel::tell(const KeeperEvent& event, const std::vector<int>& fds) const {
    wire::send(socket_, std::visit([](const auto& each) { return join::encode(each); }, event),
               fds);
}

void SupervisorChannel::report_ready(const Ready& ready) const {
    dup2(open_file("/dev/null", O_WRONLY).get(), STDERR_FILENO);
    if (!wire::send(socket_, join::encode(ready))) {
        throw SystemError("cannot describe the container");
    }
}

void Phases::finished(const std::string& phase) {
    const auto now = std::chrono::steady_clock::now();
    const std::chrono::duration<double, std::milli> elapsed = now - std::exchange(start_, now);
    log::debug(fmt::format("phase {}: {:.1f} ms", phase, elapsed.count()));
    supervisor_.record(phase + "_ms", fmt::format("{:.1f}", elapsed.count()));
}

}  // namespace brolga::runtime
