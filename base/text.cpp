#include "base/text.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <cerrno>

namespace brolga {

namespace {

/// Insertions, deletions, changes and swaps of neighbours; case is free.
size_t edit_distance(std::string_view a, std::string_view b) {
    const auto same = [](unsigned char x, unsigned char y) {
        return std::tolower(x) == std::tolower(y);
    };
    std::vector<std::vector<size_t>> cost(a.size() + 1, std::vector<size_t>(b.size() + 1));
    for (size_t i = 0; i <= a.size(); ++i) {
        for (size_t j = 0; j <= b.size(); ++j) {
            if (i == 0 || j == 0) {
                cost[i][j] = i + j;
                continue;
            }
            cost[i][j] = std::min({cost[i - 1][j] + 1, cost[i][j - 1] + 1,
                                   cost[i - 1][j - 1] + (same(a[i - 1], b[j - 1]) ? 0 : 1)});
            if (i > 1 && j > 1 && same(a[i - 1], b[j - 2]) && same(a[i - 2], b[j - 1])) {
                cost[i][j] = std::min(cost[i][j], cost[i - 2][j - 2] + 1);
            }
        }
    }
    return cost[a.size()][b.size()];
}

}  // namespace

std::vector<std::string> split(std::string_view text, char separator, bool keep_empty) {
    std::vector<std::string> pieces;
    while (true) {
        const size_t end = text.find(separator);
        const std::string_view piece = text.substr(0, end);
        if (keep_empty || !piece.empty()) {
            pieces.emplace_back(piece);
        }
        if (end == std::string_view::npos) {
            return pieces;
        }
        text.remove_prefix(end + 1);
    }
}

std::string joined(const std::vector<std::string>& pieces, std::string_view separator) {
    std::string text;
    for (size_t index = 0; index < pieces.size(); ++index) {
        text += index == 0 ? "" : separator;
        text += pieces[index];
    }
    return text;
}

std::string_view trim(std::string_view text) {
    constexpr std::string_view space = " \t\r\n";
    const size_t first = text.find_first_not_of(space);
    if (first == std::string_view::npos) {
        return {};
    }
    return text.substr(first, text.find_last_not_of(space) - first + 1);
}

std::string quote(std::string_view text) {
    const int saved = errno;
    std::string quoted = "\"";
    for (const char letter : text) {
        const auto byte = static_cast<unsigned char>(letter);
        if (letter == '\n') {
            quoted += "\\n";
        } else if (byte < 0x20 || byte == 0x7f) {
            quoted += fmt::format("\\x{:02x}", byte);
        } else {
            quoted += letter;
        }
    }
    quoted += '"';
    errno = saved;
    return quoted;
}

std::string shell_words(const std::vector<std::string>& words) {
    const auto plain = [](unsigned char letter) {
        return std::isalnum(letter) != 0 ||
               std::string_view("_-+=:,./@%").find(letter) != std::string_view::npos;
    };
    std::vector<std::string> shown;
    for (const std::string& word : words) {
        const bool bare = !word.empty() && std::all_of(word.begin(), word.end(), plain);
        shown.push_back(bare ? word : "'" + joined(split(word, '\'', true), "'\\''") + "'");
    }
    return joined(shown, " ");
}

std::string human_size(uint64_t bytes) {
    constexpr std::array units{"B", "kB", "MB", "GB", "TB"};
    auto value = static_cast<double>(bytes);
    size_t unit = 0;
    for (; value >= 1000 && unit + 1 < units.size(); ++unit) {
        value /= 1000;
    }
    return fmt::format("{:.{}f} {}", value, unit > 0 && value < 100 ? 1 : 0, units[unit]);
}

bool is_utf8(std::string_view text) {
    constexpr std::array<uint32_t, 4> smallest{0, 0x80, 0x800, 0x10000};
    for (size_t at = 0; at < text.size();) {
        const auto lead = static_cast<unsigned char>(text[at++]);
        if (lead < 0x80) {
            continue;
        }
        const size_t following = lead >= 0xf0 ? 3 : lead >= 0xe0 ? 2 : 1;
        if (lead < 0xc0 || lead > 0xf4 || at + following > text.size()) {
            return false;
        }
        uint32_t point = lead & (0x3fU >> following);
        for (size_t index = 0; index < following; ++index) {
            const auto byte = static_cast<unsigned char>(text[at++]);
            if ((byte & 0xc0) != 0x80) {
                return false;
            }
            point = point << 6 | (byte & 0x3f);
        }
        if (point < smallest[following] || point > 0x10ffff || (point >> 11) == 0x1b) {
            return false;
        }
    }
    return true;
}

bool is_within(std::string_view path, std::string_view directory) {
    while (directory.ends_with('/')) {
        directory.remove_suffix(1);
    }
    return path.starts_with(directory) &&
           (path.size() == directory.size() || path[directory.size()] == '/');
}

std::optional<std::string> closest(std::string_view word,
                                   const std::vector<std::string>& candidates, size_t max_slips) {
    std::optional<std::string> best;
    size_t fewest = max_slips + 1;
    for (const std::string& candidate : candidates) {
        if (word.size() > candidate.size() + max_slips) {
            continue;
        }
        if (const size_t slips = edit_distance(word, candidate); slips < fewest) {
            fewest = slips;
            best = candidate;
        }
    }
    return best;
}

}  // namespace brolga
