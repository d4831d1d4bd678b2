#include "parallax/common/progress.hpp"

#include <fmt/core.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>

#include "base/log.hpp"
#include "base/text.hpp"

namespace brolga::parallax {

namespace {

using namespace std::chrono_literals;

bool can_draw() {
    const char* terminal = std::getenv("TERM");
    return isatty(STDERR_FILENO) == 1 && (terminal == nullptr || std::string(terminal) != "dumb");
}

size_t terminal_width() {
    winsize size{};
    return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

}  // namespace

std::string human_duration(long seconds) {
    return seconds < 100         ? fmt::format("{} s", std::max(seconds, 0L))
           : seconds < 100 * 60  ? fmt::format("{} min", (seconds + 30) / 60)
           : seconds < 48 * 3600 ? fmt::format("{} h", (seconds + 1800) / 3600)
                                 : fmt::format("{} days", (seconds + 43200) / 86400);
}

Progress::Progress(std::string name) : name_(std::move(name)), on_terminal_(can_draw()) {}

Progress::~Progress() {
    if (on_terminal_ && last_shown_ != start_) {
        std::fputs("\r\033[K", stderr);
    }
}

void Progress::update(uint64_t done, uint64_t total) {
    const auto now = Clock::now();
    if (done == 0 || done > total || now - last_shown_ < (on_terminal_ ? 100ms : 10000ms)) {
        return;
    }
    const double share = static_cast<double>(done) / static_cast<double>(total);
    const int quarters = std::min(static_cast<int>(share * 4), 3);
    if (!on_terminal_ && quarters <= quarters_shown_) {
        return;
    }
    last_shown_ = now;
    quarters_shown_ = quarters;
    const double elapsed = std::chrono::duration<double>(now - start_).count();
    const std::string figures =
        fmt::format("{:.0f}% of {}, {}/s, {} left", share * 100, human_size(total),
                    human_size(static_cast<uint64_t>(static_cast<double>(done) / elapsed)),
                    human_duration(static_cast<long>(elapsed / share - elapsed)));
    if (!on_terminal_) {
        log::info(name_ + ": " + figures);
        return;
    }
    const size_t columns = terminal_width();
    const size_t width = std::clamp<size_t>(columns, 55, 85) - 45;
    const std::string filled(static_cast<size_t>(share * static_cast<double>(width)), '=');
    const std::string line = fmt::format("[{:{}}] {}", filled, width, figures);
    std::fputs(("\r" + line.substr(0, columns - 1) + "\033[K").c_str(), stderr);
}

}  // namespace brolga::parallax
