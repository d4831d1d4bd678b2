#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace brolga::parallax {

struct YamlSetting {
    /// Of the nested mappings that lead to it.
    std::vector<std::string> keys;
    std::string value;
    size_t line = 0;
};

/// The values in the first document's mappings, without nulls and lists. A program of its
/// own parses the text, so that no launch pays for loading a YAML library.
std::vector<YamlSetting> read_yaml_settings(std::string_view text, const std::string& path);

}  // namespace brolga::parallax
