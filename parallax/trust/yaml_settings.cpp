#include "parallax/trust/yaml_settings.hpp"

#include <fmt/core.h>

#include <utility>

#include "base/error.hpp"
#include "base/layout.hpp"
#include "base/process.hpp"
#include "base/text.hpp"
#include "base/wire.hpp"

namespace brolga::parallax {

namespace {

/// brolga-yaml gives five words for each value, and then its children: see pod/yaml.cpp.
enum Word { kind, key, scalar, line, children, words_per_value };
constexpr std::string_view scalar_kind = "1";
constexpr std::string_view mapping_kind = "3";

/// Reads the value at `at` and all below it.
void collect(const wire::Words& words, size_t& at, const std::vector<std::string>& keys,
             bool is_wanted, std::vector<YamlSetting>& settings) {
    const size_t start = std::exchange(at, at + words_per_value);
    const auto number = [&](Word word) {
        return parse_number<size_t>(words.at(start + word)).value_or(0);
    };
    if (is_wanted && words.at(start + kind) == scalar_kind) {
        settings.push_back({keys, words.at(start + scalar), number(line)});
    }
    for (size_t left = number(children); left > 0; --left) {
        std::vector<std::string> longer = keys;
        longer.push_back(words.at(at + key));
        collect(words, at, longer, is_wanted && words.at(start + kind) == mapping_kind, settings);
    }
}

}  // namespace

std::vector<YamlSetting> read_yaml_settings(std::string_view text, const std::string& path) {
    const Output output =
        run({.argv = {installed_path("libexec/brolga/brolga-yaml")}, .env = current_variables()},
            Deadline::after(std::chrono::seconds(30)), text);
    const auto words = output.status == 0 ? wire::unpack(output.out) : std::nullopt;
    if (!words || words->empty()) {
        throw Error(fmt::format("cannot read {}: {}", quote(path), trim(output.err)));
    }
    if (words->at(0) == "fault") {
        throw Error(fmt::format("{}:{}: {}", path, words->at(1), words->at(2)), words->at(3));
    }
    std::vector<YamlSetting> settings;
    if (size_t at = 1; at < words->size()) {
        collect(*words, at, {}, true, settings);
    }
    return settings;
}

}  // namespace brolga::parallax
