#include "runtime/supervisor/launch_record.hpp"

#include <fmt/core.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <syslog.h>

#include <algorithm>

#include "runtime/jobs/discovery.hpp"

namespace brolga::runtime {

namespace {

/// Loggers cut lines at about 8 KiB, and no one value should cost the others their place.
constexpr size_t longest_value = 2048;

/// So that no value can pass for another field, or another line.
std::string in_quotes(std::string_view value) {
    std::string text = "\"";
    for (const char letter : value) {
        if (static_cast<unsigned char>(letter) < ' ') {
            text += fmt::format("\\x{:02x}", static_cast<int>(letter));
        } else {
            text += letter == '"' || letter == '\\' ? "\\" : "";
            text += letter;
        }
    }
    return text + '"';
}

/// Not syslog(3), which waits while the logger is behind.
void send_to_logger(const std::string& path, const std::string& line) {
    sockaddr_un address{.sun_family = AF_UNIX};
    if (path.empty() || path.size() >= sizeof address.sun_path) {
        return;
    }
    path.copy(address.sun_path, path.size());
    for (const int type : {SOCK_DGRAM, SOCK_STREAM}) {
        const Fd logger(socket(AF_UNIX, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
        if (connect(logger.get(), reinterpret_cast<sockaddr*>(&address), sizeof address) == 0) {
            // On a stream, the NUL ends the message.
            ::send(logger.get(), line.c_str(), line.size() + (type == SOCK_STREAM ? 1 : 0),
                   MSG_NOSIGNAL);
            return;
        }
        if (errno != EPROTOTYPE) {
            return;
        }
    }
}

}  // namespace

LaunchRecord::LaunchRecord(const join::Step& step) {
    // The name is Slurm's, as a look-up could wait for a directory server.
    add("user", value_or(step.variables, "SLURM_JOB_USER", value_or(step.variables, "USER")));
    add("uid", std::to_string(getuid()));
    add("job", step.job != 0 ? std::to_string(step.job) : "");
    add("step", step.job != 0 ? step_label(step.step) : "");
    add("node", join::node_name(step.variables));
    add("account", value_or(step.variables, "SLURM_JOB_ACCOUNT"));
    const std::string job_nodes = value_or(step.variables, "SLURM_JOB_NUM_NODES");
    add("nodes", step.step == join::batch_step
                     ? job_nodes
                     : value_or(step.variables, "SLURM_STEP_NUM_NODES", job_nodes));
}

void LaunchRecord::add(std::string_view key, std::string_view value) {
    value = value.substr(0, longest_value);
    const bool plain = !value.empty() && std::all_of(value.begin(), value.end(), [](char letter) {
        return letter > ' ' && letter < 0x7f && letter != '"' && letter != '\\' && letter != '\'';
    });
    fields_ += fmt::format(" {}={}", key, plain ? std::string(value) : in_quotes(value));
}

void LaunchRecord::send(const std::string& socket_path, std::string_view result,
                        std::string_view error) {
    if (std::exchange(sent_, true)) {
        return;
    }
    const std::chrono::duration<double, std::milli> elapsed =
        std::chrono::steady_clock::now() - start_;
    add("total_ms", fmt::format("{:.1f}", elapsed.count()));
    if (!error.empty()) {
        // The lines after the first may be a program's output, which is the user's own.
        add("error", error.substr(0, error.find('\n')));
    }
    const int priority = LOG_USER | (error.empty() ? LOG_INFO : LOG_WARNING);
    send_to_logger(socket_path,
                   fmt::format("<{}>brolga[{}]: launch={}{}", priority, getpid(), result, fields_));
}

}  // namespace brolga::runtime
