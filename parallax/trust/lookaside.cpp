#include "parallax/trust/lookaside.hpp"

#include <fmt/core.h>

#include "base/error.hpp"
#include "base/fd.hpp"
#include "base/text.hpp"
#include "base/yaml.hpp"
#include "parallax/common/files.hpp"

namespace brolga::parallax {

namespace {

constexpr size_t max_file_bytes = 1 << 20;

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

void SignaturePlaces::merge(std::string_view text, const std::string& path) try {
    const auto add = [&](const std::string& name, const Yaml& settings) {
        if (settings.is_empty()) {
            return;
        }
        Scope& scope = scopes_.try_emplace(name, Scope{path}).first->second;
        if (scope.file != path) {
            throw Misread(settings.line, quote(settings.key) + " is also defined in " + scope.file);
        }
        scope.lookaside =
            settings.text(settings.find("lookaside") != nullptr ? "lookaside" : "sigstore");
        if (const Yaml* uses = settings.find("use-sigstore-attachments")) {
            scope.uses_attachments = uses->as_boolean();
        }
    };
    const std::vector<Yaml> documents = parse_yaml(std::string(text));
    if (documents.empty()) {
        return;
    }
    if (const Yaml* usual = documents[0].find("default-docker")) {
        add("", *usual);
    }
    for (const Yaml& scope : documents[0].mapping("docker")) {
        add(scope.key, scope);
    }
} catch (const Misread& fault) {
    throw Error(fmt::format("{}:{}: {}", path, fault.line(), fault.what()), fault.hint());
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
