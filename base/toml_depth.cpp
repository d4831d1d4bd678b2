#include "base/toml_depth.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/error.hpp"

namespace brolga {

std::optional<size_t> line_of_deep_key(std::string_view text) {
    size_t dots = 0;
    for (size_t at = 0; at < text.size(); ++at) {
        const char letter = text[at];
        if (letter == '"' || letter == '\'') {
            const std::string triple(3, letter);
            const std::string end = text.substr(at, 3) == triple ? triple : std::string(1, letter);
            for (at += end.size(); at < text.size() && text.substr(at, end.size()) != end; ++at) {
                at += letter == '"' && text[at] == '\\' ? 1 : 0;
                if (end != triple && at < text.size() && text[at] == '\n') {
                    break;
                }
            }
            while (end == triple && at + 1 < text.size() && text[at + 1] == letter) {
                ++at;
            }
        } else if (letter == '#') {
            at = std::min(text.find('\n', at), text.size()) - 1;
        } else if (letter == '\n' || letter == '=' || letter == ',') {
            dots = 0;
        } else if (letter == '.' && at > 0 && text[at - 1] != '.' && ++dots >= max_key_depth) {
            return 1 + std::count(text.begin(), text.begin() + at, '\n');
        }
    }
    return std::nullopt;
}

std::string deep_key_complaint() {
    return fmt::format("a key is nested beyond the limit of {}", max_key_depth);
}

void refuse_deep_keys(std::string_view text, const std::string& path) {
    if (const auto line = line_of_deep_key(text)) {
        throw Error(fmt::format("{}:{}: {}", path, *line, deep_key_complaint()));
    }
}

}  // namespace brolga
