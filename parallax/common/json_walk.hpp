#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace brolga::parallax {

/// One value of a JSON document.
struct JsonValue {
    enum class Kind { object, array, string, other };

    /// The keys that lead to it; a position in an array is written "[0]".
    const std::vector<std::string>& path;
    Kind kind;
    /// A string's contents, or an object or array exactly as it was written.
    std::string_view text;
    /// Where in the document it starts, or for a string or number, where it ends.
    size_t offset;
};

enum class RepeatedKeys { allow, refuse };

/// Shows `visit` each value, inner ones first, and builds no tree: an SBOM can be large. Throws an
/// Error that starts with `what` and the line if the text is not JSON or is nested too deeply.
void walk_json(std::string_view text, const std::string& what, RepeatedKeys repeated,
               const std::function<void(const JsonValue&)>& visit);

size_t line_at(std::string_view text, size_t offset);

}  // namespace brolga::parallax
