#include "base/log.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <set>

namespace brolga {

bool wants_colour(int fd) {
    const char* forbidden = std::getenv("NO_COLOR");
    const char* terminal = std::getenv("TERM");
    return isatty(fd) == 1 && (forbidden == nullptr || *forbidden == '\0') &&
           (terminal == nullptr || std::string_view(terminal) != "dumb");
}

std::string paint(std::string_view text, Colour colour, bool enabled) {
    return enabled ? fmt::format("\033[{}m{}\033[0m", static_cast<int>(colour), text)
                   : std::string(text);
}

namespace log {

namespace {

std::atomic<bool> verbose_output{false};

void emit(std::string_view label, Colour colour, std::string_view message) {
    const std::string line =
        fmt::format("{} {}\n", paint(label, colour, wants_colour(STDERR_FILENO)), message);
    std::fwrite(line.data(), 1, line.size(), stderr);
}

}  // namespace

void set_verbose(bool on) {
    verbose_output = on;
}

bool verbose() {
    return verbose_output;
}

void warn(std::string_view message) {
    static std::mutex mutex;
    static std::set<std::string, std::less<>> given;
    const std::lock_guard lock(mutex);
    if (given.emplace(message).second) {
        emit("warning:", Colour::yellow, message);
    }
}

void info(std::string_view message) {
    emit("brolga:", Colour::bold, message);
}

void debug(std::string_view message) {
    if (verbose()) {
        emit("brolga:", Colour::dim, message);
    }
}

void PhaseTimer::finished(std::string_view phase) {
    const auto now = std::chrono::steady_clock::now();
    const std::chrono::duration<double, std::milli> elapsed = now - start_;
    debug(fmt::format("phase {}: {:.1f} ms", phase, elapsed.count()));
    start_ = now;
}

}  // namespace log
}  // namespace brolga
