#include "parallax/trust/strict_json.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/text.hpp"
#include "parallax/common/json_walk.hpp"

namespace brolga::parallax {

namespace {

using Field = StrictJson::Field;

std::string shown(const std::string& text) {
    return quote(text.substr(0, 100));
}

std::string suggestion(const std::string& word, const std::vector<std::string>& known) {
    const auto meant = closest(word.substr(0, 100), known);
    return meant ? "did you mean " + quote(*meant) + "?" : "use one of " + joined(known, ", ");
}

}  // namespace

StrictJson::StrictJson(std::string_view text, std::string what)
    : text_(text), what_(std::move(what)) {
    walk_json(text, what_, RepeatedKeys::refuse, [](const JsonValue&) {});
    root_ = Json::parse(text);
}

Field Field::child(const Json& value, std::string key) const {
    std::vector<std::string> path = path_;
    path.push_back(std::move(key));
    return {document_, value, std::move(path)};
}

std::string Field::label() const {
    return path_.empty() ? "the document" : key().starts_with('[') ? "this entry" : shown(key());
}

bool Field::has(const std::string& key) const {
    if (!value_.is_object()) {
        fail(label() + " must be an object, in { }");
    }
    return value_.contains(key);
}

Field Field::at(const std::string& key) const {
    if (!has(key)) {
        fail(label() + " lacks " + quote(key));
    }
    return child(value_.at(key), key);
}

const Field& Field::only(const std::vector<std::string>& keys) const {
    for (const Field& member : members()) {
        if (std::find(keys.begin(), keys.end(), member.key()) == keys.end()) {
            member.fail("unknown key " + shown(member.key()), suggestion(member.key(), keys));
        }
    }
    return *this;
}

std::vector<Field> Field::members() const {
    has("");
    std::vector<Field> fields;
    for (const auto& [key, value] : value_.items()) {
        fields.push_back(child(value, key));
    }
    return fields;
}

std::vector<Field> Field::elements() const {
    if (!value_.is_array() || value_.empty()) {
        fail(label() + " must be a list, in [ ], with at least one entry");
    }
    std::vector<Field> fields;
    for (const Json& value : value_) {
        fields.push_back(child(value, fmt::format("[{}]", fields.size())));
    }
    return fields;
}

std::string Field::text() const {
    if (!value_.is_string() || value_.get_ref<const std::string&>().empty()) {
        fail(label() + " must be a string that is not empty");
    }
    return value_.get<std::string>();
}

std::string Field::choice(const std::vector<std::string>& choices) const {
    std::string value = text();
    if (std::find(choices.begin(), choices.end(), value) == choices.end()) {
        fail(fmt::format("unknown {} {}", key(), shown(value)), suggestion(value, choices));
    }
    return value;
}

void Field::fail(const std::string& problem, const std::string& hint) const {
    size_t offset = 0;
    walk_json(document_.text_, document_.what_, RepeatedKeys::allow, [&](const JsonValue& value) {
        offset = value.path == path_ ? value.offset : offset;
    });
    throw Error(
        fmt::format("{}:{}: {}", document_.what_, line_at(document_.text_, offset), problem), hint);
}

}  // namespace brolga::parallax
