#pragma once

#include <nlohmann/json.hpp>
#include <string>
#include <string_view>

#include "base/error.hpp"

// Reading JSON that came from elsewhere. This header is slow to compile: few files include it.
namespace brolga::parallax {

using Json = nlohmann::json;

/// Copying or printing a value recurses, so a deep one would overflow the stack.
inline constexpr size_t max_json_depth = 64;

/// The parser's own callback could tell, but makes a long array of objects take quadratic time.
inline bool is_nested_too_deeply(std::string_view text) {
    size_t depth = 0;
    bool in_string = false;
    for (size_t index = 0; index < text.size() && depth <= max_json_depth; ++index) {
        const char c = text[index];
        if (in_string) {
            index += c == '\\' ? 1 : 0;
            in_string = c != '"';
        } else {
            in_string = c == '"';
            depth += c == '[' || c == '{' ? 1 : 0;
            depth -= (c == ']' || c == '}') && depth > 0 ? 1 : 0;
        }
    }
    return depth > max_json_depth;
}

/// Gives the parsed `text` to `read`; any fault in its syntax or types becomes an Error about
/// `what`. The text is never quoted, as it may hold a secret.
template <typename Reader>
auto read_json(std::string_view text, const std::string& what, const Reader& read) {
    if (is_nested_too_deeply(text)) {
        throw Error(what + " is nested more than 64 levels deep");
    }
    try {
        return read(Json::parse(text));
    } catch (const Json::parse_error& error) {
        throw Error(what + " is not valid JSON, near byte " + std::to_string(error.byte));
    } catch (const Json::exception& error) {
        const std::string message = error.what();
        throw Error(what + " is malformed:" + message.substr(message.find(']') + 1, 200));
    }
}

/// The member `key` of an object; null if there is none. Go's encoder writes null for empty.
inline const Json& member(const Json& object, const std::string& key) {
    static const Json none;
    const auto found = object.find(key);
    return found == object.end() ? none : *found;
}

inline std::string text_of(const Json& object, const std::string& key) {
    const Json& value = member(object, key);
    return value.is_null() ? std::string() : value.get<std::string>();
}

}  // namespace brolga::parallax
