#include "base/yaml.hpp"

#include <fmt/core.h>
#include <strings.h>

#include "base/layout.hpp"
#include "base/process.hpp"
#include "base/text.hpp"
#include "base/wire.hpp"

namespace brolga {

namespace {

using Kind = Yaml::Kind;

/// Of any one list or mapping.
constexpr size_t max_entries = 1000;

std::string brief(const std::string& text) {
    return quote(text.substr(0, 300)) + (text.size() > 300 ? "..." : "");
}

void pack(const Yaml& value, wire::Words& words) {
    words.insert(words.end(),
                 {std::to_string(static_cast<int>(value.kind)), value.key, value.scalar,
                  std::to_string(value.line), std::to_string(value.children.size())});
    for (const Yaml& child : value.children) {
        pack(child, words);
    }
}

Yaml unpack(const wire::Words& words, size_t& at, const std::string* list_key = nullptr) {
    const auto number = [&] { return parse_number<int>(words.at(at++)).value_or(0); };
    Yaml value{static_cast<Kind>(number()), words.at(at++), words.at(at++), number()};
    if (list_key != nullptr) {
        // Cut short, as every entry has a copy.
        value.key = list_key->substr(0, 64);
    }
    for (int left = number(); left > 0; --left) {
        value.children.push_back(
            unpack(words, at, value.kind == Kind::list ? &value.key : nullptr));
    }
    return value;
}

[[noreturn]] void refuse(const Yaml& value, std::string_view wanted, const std::string& hint = {}) {
    const std::string found = value.kind == Kind::list      ? "a list"
                              : value.kind == Kind::mapping ? "a mapping"
                                                            : brief(value.scalar);
    throw Misread(value.line,
                  fmt::format("{} has {} where {} belongs",
                              value.key.empty() ? "the document" : brief(value.key), found, wanted),
                  hint);
}

const std::vector<Yaml>& entries_of(const Yaml& value) {
    if (value.children.size() > max_entries) {
        throw Misread(value.line, fmt::format("{} has more entries than the limit of {}",
                                              brief(value.key), max_entries));
    }
    return value.children;
}

const Yaml& or_null(const Yaml* value) {
    static const Yaml null;
    return value != nullptr ? *value : null;
}

}  // namespace

const Yaml* Yaml::find(std::string_view name) const {
    for (const Yaml& child : as_mapping()) {
        if (child.key == name && child.kind != Kind::null) {
            return &child;
        }
    }
    return nullptr;
}

const Yaml& Yaml::require(std::string_view name) const {
    const Yaml* found = find(name);
    if (found == nullptr || found->is_empty()) {
        throw Misread(line, fmt::format("{} lacks {}", key.empty() ? "the document" : brief(key),
                                        quote(name)));
    }
    return *found;
}

const std::string& Yaml::as_text() const {
    if (kind == Kind::list || kind == Kind::mapping) {
        refuse(*this, "text", "put it in quotes");
    }
    if (scalar.find('\0') != std::string::npos) {
        throw Misread(line, "a value cannot hold a NUL character");
    }
    return scalar;
}

bool Yaml::as_boolean() const {
    for (const auto& [word, meaning] : {std::pair("true", true),
                                        {"yes", true},
                                        {"on", true},
                                        {"false", false},
                                        {"no", false},
                                        {"off", false}}) {
        if (strcasecmp(scalar.c_str(), word) == 0) {
            return meaning;
        }
    }
    refuse(*this, "true or false");
}

int Yaml::as_number(int least, int most) const {
    // File modes are written 0644 or 0o644.
    const bool octal = scalar.size() > 1 && scalar[0] == '0';
    const auto value =
        parse_number<int>(scalar.substr(scalar.starts_with("0o") ? 2 : 0), octal ? 8 : 10);
    if (!value || *value < least || *value > most) {
        refuse(*this, fmt::format("a whole number from {} to {}", least, most));
    }
    return *value;
}

const std::vector<Yaml>& Yaml::as_list() const {
    if (kind != Kind::list && kind != Kind::null) {
        refuse(*this, "a list", "start each entry with \"- \", or write [first, second]");
    }
    return entries_of(*this);
}

const std::vector<Yaml>& Yaml::as_mapping() const {
    if (kind != Kind::mapping && kind != Kind::null) {
        refuse(*this, "a mapping", "write \"name: value\", with a space after the colon");
    }
    return entries_of(*this);
}

std::string Yaml::text(std::string_view name) const {
    return or_null(find(name)).as_text();
}

bool Yaml::is_true(std::string_view name) const {
    const Yaml* found = find(name);
    return found != nullptr && found->as_boolean();
}

int Yaml::number(std::string_view name, int otherwise, int least, int most) const {
    const Yaml* found = find(name);
    return found != nullptr ? found->as_number(least, most) : otherwise;
}

const std::vector<Yaml>& Yaml::list(std::string_view name) const {
    return or_null(find(name)).as_list();
}

const std::vector<Yaml>& Yaml::mapping(std::string_view name) const {
    return or_null(find(name)).as_mapping();
}

std::vector<Yaml> parse_yaml(const std::string& text) {
    const Output output =
        run({.argv = {installed_path("libexec/brolga/brolga-yaml")}, .env = current_variables()},
            Deadline::after(std::chrono::seconds(30)), text);
    const auto words = output.status == 0 ? wire::unpack(output.out) : std::nullopt;
    if (!words || words->empty()) {
        throw Error(fmt::format("the YAML reader ended with status {}: {}", output.status,
                                trim(output.err)));
    }
    if (words->at(0) == "fault") {
        throw Misread(parse_number<int>(words->at(1)).value_or(0), words->at(2), words->at(3));
    }
    std::vector<Yaml> documents;
    for (size_t at = 1; at < words->size();) {
        documents.push_back(unpack(*words, at));
    }
    return documents;
}

std::string pack_documents(const std::vector<Yaml>& documents) {
    wire::Words words{"documents"};
    for (const Yaml& document : documents) {
        pack(document, words);
    }
    return wire::pack(words);
}

std::string pack_fault(const Misread& fault) {
    return wire::pack({"fault", std::to_string(fault.line()), fault.what(), fault.hint()});
}

}  // namespace brolga
