#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "parallax/common/json.hpp"

namespace brolga::parallax {

/// A JSON document in which nothing may be misread: a repeated key, an unknown one or a wrong type
/// is an Error that gives the line.
class StrictJson {
public:
    class Field {
    public:
        Field(const StrictJson& document, const Json& value, std::vector<std::string> path)
            : document_(document), value_(value), path_(std::move(path)) {}

        const std::string& key() const { return path_.back(); }
        bool has(const std::string& key) const;
        Field at(const std::string& key) const;
        /// Refuses an object with any other key.
        const Field& only(const std::vector<std::string>& keys) const;
        std::vector<Field> members() const;
        /// Of a list that is not empty.
        std::vector<Field> elements() const;
        /// Of a string that is not empty.
        std::string text() const;
        /// The same, if it is one of `choices`.
        std::string choice(const std::vector<std::string>& choices) const;

        [[noreturn]] void fail(const std::string& problem, const std::string& hint = {}) const;

    private:
        Field child(const Json& value, std::string key) const;
        std::string label() const;

        const StrictJson& document_;
        const Json& value_;
        std::vector<std::string> path_;
    };

    /// `text` must outlive this object. `what` is a file's path, or words such as "its payload".
    StrictJson(std::string_view text, std::string what);

    Field root() const { return {*this, root_, {}}; }

private:
    std::string_view text_;
    std::string what_;
    Json root_;
};

}  // namespace brolga::parallax
