#include "base/percent.hpp"

#include <fmt/core.h>

#include "base/text.hpp"

namespace brolga {

std::string percent_encode(std::string_view text, bool (*plain)(unsigned char)) {
    std::string encoded;
    for (const char letter : text) {
        const auto byte = static_cast<unsigned char>(letter);
        encoded +=
            letter != '%' && plain(byte) ? std::string(1, letter) : fmt::format("%{:02x}", byte);
    }
    return encoded;
}

std::optional<std::string> percent_decode(std::string_view text) {
    std::string decoded;
    for (size_t at = 0; at < text.size(); ++at) {
        if (text[at] != '%') {
            decoded += text[at];
            continue;
        }
        const auto byte = parse_number<unsigned char>(text.substr(at + 1, 2), 16);
        if (!byte || at + 2 >= text.size()) {
            return std::nullopt;
        }
        decoded += static_cast<char>(*byte);
        at += 2;
    }
    return decoded;
}

}  // namespace brolga
