#pragma once

#include <fmt/core.h>
#include <toml++/toml.h>

#include <string>
#include <type_traits>
#include <vector>

#include "base/error.hpp"
#include "base/text.hpp"
#include "base/toml_depth.hpp"

// Typed reading of TOML, with errors that give the file and line. Slow to compile.
namespace brolga::parallax {

inline Error toml_error(const toml::node& node, std::string_view message, std::string hint = {}) {
    const toml::source_region& place = node.source();
    return Error(fmt::format("{}:{}: {}", place.path ? *place.path : "", place.begin.line, message),
                 std::move(hint));
}

inline toml::table parse_toml(std::string_view text, const std::string& path) {
    refuse_deep_keys(text, path);
    try {
        return toml::parse(text, std::string_view(path));
    } catch (const toml::parse_error& error) {
        throw Error(fmt::format("{}:{}: {}", path, error.source().begin.line, error.description()));
    }
}

/// A string or a bool; empty or false if the key is absent.
template <typename Value>
Value toml_value(const toml::table& table, std::string_view key) {
    const toml::node* node = table.get(key);
    if (node != nullptr && !node->is<Value>()) {
        const char* wanted = std::is_same_v<Value, bool> ? "true or false" : "a string";
        throw toml_error(*node, quote(key) + " must be " + wanted);
    }
    return node == nullptr ? Value() : node->as<Value>()->get();
}

/// The elements of an array, which must all be of `type`.
inline std::vector<const toml::node*> toml_elements(const toml::table& table, std::string_view key,
                                                    toml::node_type type) {
    std::vector<const toml::node*> elements;
    if (const toml::node* node = table.get(key)) {
        const toml::array* array = node->as_array();
        if (array == nullptr || !(array->empty() || array->is_homogeneous(type))) {
            throw toml_error(*node, quote(key) + " must be a list of " +
                                        (type == toml::node_type::table ? "tables" : "strings"));
        }
        for (const toml::node& element : *array) {
            elements.push_back(&element);
        }
    }
    return elements;
}

inline std::vector<std::string> toml_strings(const toml::table& table, std::string_view key) {
    std::vector<std::string> strings;
    for (const toml::node* node : toml_elements(table, key, toml::node_type::string)) {
        strings.push_back(node->as_string()->get());
    }
    return strings;
}

inline std::vector<const toml::table*> toml_tables(const toml::table& table, std::string_view key) {
    std::vector<const toml::table*> tables;
    for (const toml::node* node : toml_elements(table, key, toml::node_type::table)) {
        tables.push_back(node->as_table());
    }
    return tables;
}

}  // namespace brolga::parallax
