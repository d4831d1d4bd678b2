#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/error.hpp"

namespace brolga {

/// A fault at a line of a document.
class Misread : public Error {
public:
    Misread(int line, const std::string& message, std::string hint = {})
        : Error(message, std::move(hint)), line_(line) {}
    int line() const { return line_; }

private:
    int line_;
};

/// A YAML value, with its aliases and merge keys resolved. The accessors throw a Misread.
struct Yaml {
    enum class Kind { null, scalar, list, mapping };

    Kind kind = Kind::null;
    /// The key within its mapping; a list's entries have the list's.
    std::string key;
    std::string scalar;
    int line = 0;
    std::vector<Yaml> children;

    /// Null, "", [] or {}, which Kubernetes treats as absent.
    bool is_empty() const { return scalar.empty() && children.empty(); }

    /// A mapping's entry. One that is absent or null gives nullptr, or a Misread if required.
    const Yaml* find(std::string_view name) const;
    const Yaml& require(std::string_view name) const;

    const std::string& as_text() const;
    bool as_boolean() const;
    int as_number(int least, int most) const;
    const std::vector<Yaml>& as_list() const;
    const std::vector<Yaml>& as_mapping() const;

    /// The same for an entry that may be absent.
    std::string text(std::string_view name) const;
    bool is_true(std::string_view name) const;
    int number(std::string_view name, int otherwise, int least, int most) const;
    const std::vector<Yaml>& list(std::string_view name) const;
    const std::vector<Yaml>& mapping(std::string_view name) const;
};

/// The documents in `text` that are not empty, read by the program brolga-yaml.
std::vector<Yaml> parse_yaml(const std::string& text);

/// That program's two kinds of output.
std::string pack_documents(const std::vector<Yaml>& documents);
std::string pack_fault(const Misread& fault);

}  // namespace brolga
