#pragma once

#include <charconv>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace brolga {

/// The pieces between separators; empty ones are dropped unless `keep_empty`.
std::vector<std::string> split(std::string_view text, char separator, bool keep_empty = false);
std::string joined(const std::vector<std::string>& pieces, std::string_view separator);
std::string_view trim(std::string_view text);

/// In double quotes, with control characters escaped, for a message. Keeps errno.
std::string quote(std::string_view text);
/// An argument vector as a person could paste it into a shell. For display only.
std::string shell_words(const std::vector<std::string>& words);
/// Such as "1.4 GB".
std::string human_size(uint64_t bytes);

bool is_utf8(std::string_view text);
/// True if the absolute, normalised `path` is `directory` or lies below it.
bool is_within(std::string_view path, std::string_view directory);

/// The candidate that `word` is most likely a slip for, if any is within `max_slips` edits.
std::optional<std::string> closest(std::string_view word,
                                   const std::vector<std::string>& candidates,
                                   size_t max_slips = 2);

/// The whole of `text` as a number, or nothing.
template <typename Number>
std::optional<Number> parse_number(std::string_view text, int base = 10) {
    Number value{};
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value, base);
    if (error != std::errc() || end != text.data() + text.size()) {
        return std::nullopt;
    }
    return value;
}

}  // namespace brolga
