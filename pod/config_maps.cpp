#include "pod/config_maps.hpp"

#include <fmt/core.h>

namespace brolga::pod {

namespace {

std::string from_base64(std::string_view text) {
    constexpr std::string_view digits =
        "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    std::string bytes;
    unsigned held = 0;
    unsigned bits = 0;
    for (const char letter : text.substr(0, text.find_last_not_of("= \n") + 1)) {
        if (letter == '\n' || letter == ' ') {
            continue;
        }
        const size_t digit = digits.find(letter);
        if (digit == std::string_view::npos) {
            throw Error("the value is not base64", "text goes below \"data\"");
        }
        held = held << 6U | static_cast<unsigned>(digit);
        bits += 6;
        if (bits >= 8) {
            bits -= 8;
            bytes += static_cast<char>(held >> bits & 0xffU);
        }
    }
    return bytes;
}

template <typename Map>
std::vector<std::string> keys_of(const Map& map) {
    std::vector<std::string> keys;
    keys.reserve(map.size());
    for (const auto& entry : map) {
        keys.push_back(entry.first);
    }
    return keys;
}

}  // namespace

void ConfigMaps::add(const Yaml& document, Source& source) {
    source.check_fields(document,
                        {{Rule::accept, "apiVersion kind metadata data binaryData immutable"}});
    const Yaml& name = document.require("metadata").require("name");
    if (maps_.contains(name.as_text())) {
        throw Misread(name.line, "there is another ConfigMap named " + edf::brief(name.scalar));
    }
    Variables& data = maps_[name.scalar];
    for (const bool binary : {false, true}) {
        source.each(document.mapping(binary ? "binaryData" : "data"), [&](const Yaml& entry) {
            if (entry.key.empty() || entry.key == "." || !stays_within(entry.key) ||
                entry.key.find('/') != std::string::npos) {
                throw Error(edf::brief(entry.key) + " cannot be a ConfigMap's key",
                            "it must be able to name a file");
            }
            if (!data.emplace(entry.key, binary ? from_base64(entry.as_text()) : entry.as_text())
                     .second) {
                throw Error(edf::brief(entry.key) + " is below \"data\" too");
            }
        });
    }
}

const Variables* ConfigMaps::find(const Yaml& reference) const {
    const Yaml& name = reference.require("name");
    if (const auto found = maps_.find(name.as_text()); found != maps_.end()) {
        return &found->second;
    }
    if (reference.is_true("optional")) {
        return nullptr;
    }
    throw Misread(name.line, "this file has no ConfigMap named " + edf::brief(name.scalar),
                  edf::suggestion(name.scalar, keys_of(maps_), "add it, after a line \"---\""));
}

const std::string* ConfigMaps::find(const Yaml& reference, const Yaml& key) const {
    const Variables* data = find(reference);
    if (data != nullptr && data->contains(key.as_text())) {
        return &data->find(key.scalar)->second;
    }
    if (data == nullptr || reference.is_true("optional")) {
        return nullptr;
    }
    throw Misread(key.line,
                  fmt::format("the ConfigMap {} has no key {}", edf::brief(reference.text("name")),
                              edf::brief(key.scalar)),
                  edf::suggestion(key.scalar, keys_of(*data)));
}

}  // namespace brolga::pod
