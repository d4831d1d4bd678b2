#pragma once

#include <string>
#include <vector>

#include "edf/faults.hpp"

namespace brolga::edf {

/// A TOML value and where it stands. The rest of edf/ sees TOML only through this.
struct Node {
    /// `other` is a fraction, a date or a time.
    enum class Kind { string, boolean, integer, other, array, table };

    Kind kind = Kind::table;
    /// The key within its table; an array's entries have the array's.
    std::string key;
    /// Any scalar, as text.
    std::string text;
    /// In the order of the file.
    std::vector<Node> children;
    Origin origin;

    /// The value as the type that its key needs, from any spelling that has one meaning.
    const std::string& as_text() const;
    bool as_boolean() const;
    /// An array's entries, or a lone value.
    std::vector<Setting<std::string>> as_list() const;
    const std::vector<Node>& as_table() const;
};

/// Parses a file's contents, however an editor saved them. Records the syntax errors, and gives
/// what could be read in spite of them.
Node parse_document(std::string text, const std::string& file, Faults& faults);

}  // namespace brolga::edf
