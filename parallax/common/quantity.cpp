#include "parallax/common/quantity.hpp"

#include <map>

#include "base/error.hpp"
#include "base/text.hpp"

namespace brolga::parallax {

namespace {

/// A number, which may have a fraction, times the factor for the unit that follows it.
std::optional<uint64_t> parse_quantity(const std::string& text,
                                       const std::map<std::string, double>& units) {
    const size_t end = std::min(text.find_first_not_of("0123456789."), text.size());
    double value = 0;
    const auto [stop, error] = std::from_chars(text.data(), text.data() + end, value);
    const auto unit = units.find(text.substr(end));
    if (error != std::errc() || stop != text.data() + end || unit == units.end() ||
        value * unit->second > 1e18) {
        return std::nullopt;
    }
    return static_cast<uint64_t>(value * unit->second);
}

}  // namespace

std::chrono::seconds parse_duration(const std::string& text) {
    const auto seconds = parse_quantity(
        text == "0" ? "0s" : text, {{"s", 1}, {"m", 60}, {"h", 3600}, {"d", 86400}, {"w", 604800}});
    if (!seconds) {
        throw UsageError(quote(text) + " is not a length of time", "write 30d, 2w, 12h, 10m or 5s");
    }
    return std::chrono::seconds(*seconds);
}

uint64_t parse_size(const std::string& text) {
    std::map<std::string, double> units{{"", 1}, {"B", 1}, {"kB", 1e3}};
    double decimal = 1;
    double binary = 1;
    for (const std::string prefix : {"K", "M", "G", "T", "P"}) {
        units[prefix] = units[prefix + "B"] = decimal *= 1000;
        units[prefix + "iB"] = binary *= 1024;
    }
    const auto bytes = parse_quantity(text, units);
    if (!bytes) {
        throw UsageError(quote(text) + " is not a size", "write 500M, 1.5T or 20GiB");
    }
    return *bytes;
}

}  // namespace brolga::parallax
