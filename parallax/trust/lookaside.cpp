#include "parallax/trust/lookaside.hpp"

#include <fmt/core.h>

#include "base/error.hpp"
#include "base/fd.hpp"
#include "base/text.hpp"
#include "parallax/common/files.hpp"
#include "parallax/trust/yaml_settings.hpp"

namespace brolga::parallax {

namespace {

constexpr size_t max_file_bytes = 1 << 20;

std::optional<bool> as_boolean(const std::string& word) {
    for (const auto& [words, value] : {std::pair(" true True TRUE yes Yes YES on On ON ", true),
                                       {" false False FALSE no No NO off Off OFF ", false}}) {
        if (std::string_view(words).find(" " + word + " ") != std::string_view::npos) {
            return value;
        }
    }
    return std::nullopt;
}

}  // namespace

SignaturePlaces SignaturePlaces::load(const Variables& variables) {
    const std::string home = value_or(variables, "HOME");
    const std::string own = home + "/.config/containers/registries.d";
    SignaturePlaces places;
    places.directory_ =
        !home.empty() && access(own.c_str(), F_OK) == 0 ? own : "/etc/containers/registries.d";
    places.built_in_ = outer_uid() == 0 ? "file:///var/lib/containers/sigstore"
                                        : "file://" + home + "/.local/share/containers/sigstore";
    for (const std::string& name : list_directory(places.directory_)) {
        const std::string path = places.directory_ + "/" + name;
        if (const auto text = name.ends_with(".yaml") ? read_file_if_exists(path, max_file_bytes)
                                                      : std::nullopt) {
            places.merge(*text, path);
        }
    }
    return places;
}

void SignaturePlaces::merge(std::string_view text, const std::string& path) {
    for (const auto& [keys, value, line] : read_yaml_settings(text, path)) {
        const bool is_default = keys.size() == 2 && keys[0] == "default-docker";
        if (!is_default && (keys.size() != 3 || keys[0] != "docker")) {
            continue;
        }
        const std::string place = fmt::format("{}:{}", path, line);
        Scope& scope = scopes_.try_emplace(is_default ? "" : keys[1], Scope{path}).first->second;
        if (scope.file != path) {
            throw Error(fmt::format("{}: {} is also defined in {}", place,
                                    quote(keys[keys.size() - 2]), scope.file));
        }
        const std::string& key = keys.back();
        if (key == "use-sigstore-attachments") {
            scope.uses_attachments = as_boolean(value);
            if (!scope.uses_attachments) {
                throw Error(fmt::format("{}: {} must be true or false", place, quote(key)));
            }
        } else if (key == "lookaside" || (key == "sigstore" && scope.lookaside.empty())) {
            scope.lookaside = value;
        }
    }
}

std::vector<SignaturePlaces::Scope> SignaturePlaces::covering(const Identity& name) const {
    std::vector<std::string> names = scopes_of(name);
    names.emplace_back();
    std::vector<Scope> found;
    for (const std::string& each : names) {
        if (const auto scope = scopes_.find(each); scope != scopes_.end()) {
            found.push_back(scope->second);
        }
    }
    return found;
}

std::string SignaturePlaces::lookaside(const Identity& name) const {
    for (const Scope& scope : covering(name)) {
        if (!scope.lookaside.empty()) {
            return scope.lookaside;
        }
    }
    return built_in_;
}

bool SignaturePlaces::uses_attachments(const Identity& name) const {
    for (const Scope& scope : covering(name)) {
        if (scope.uses_attachments) {
            return *scope.uses_attachments;
        }
    }
    return false;
}

}  // namespace brolga::parallax
