#pragma once

#include <chrono>
#include <string>
#include <string_view>

namespace brolga {

enum class Colour { red = 31, green = 32, yellow = 33, cyan = 36, bold = 1, dim = 2 };

/// True if `fd` is a terminal and neither NO_COLOR nor TERM=dumb forbids colour.
bool wants_colour(int fd);
std::string paint(std::string_view text, Colour colour, bool enabled);

/// Messages go to stderr, each in one write, so that those of many nodes do not interleave.
namespace log {

void set_verbose(bool on);
bool verbose();

/// Says the same thing only once.
void warn(std::string_view message);
void info(std::string_view message);
/// Shown only under `-v`.
void debug(std::string_view message);

/// Times consecutive phases, and reports each under `-v`.
class PhaseTimer {
public:
    /// Ends the phase that began at the previous call, or at construction.
    void finished(std::string_view phase);

private:
    std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

}  // namespace log
}  // namespace brolga
