#include "parallax/trust/policy.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <filesystem>

#include "base/fd.hpp"
#include "base/log.hpp"
#include "base/text.hpp"
#include "parallax/common/base64.hpp"
#include "parallax/trust/strict_json.hpp"

namespace brolga::parallax {

namespace {

using Field = StrictJson::Field;
using List = std::vector<std::string>;
using Type = Requirement::Type;

constexpr size_t max_policy_bytes = 4 << 20;
constexpr size_t max_key_bytes = 4 << 20;

Identity read_name(const Field& field, bool needs_version) {
    const auto name = parse_identity(field.text());
    if (!name || (needs_version && name->version.empty())) {
        field.fail(fmt::format("{} is not an image's name{}", quote(field.text().substr(0, 300)),
                               needs_version ? " with a tag or digest" : ""));
    }
    return *name;
}

std::string read_prefix(const Field& field) {
    std::string prefix = field.text();
    if (!parse_identity(prefix + "/image")) {
        field.fail(quote(prefix.substr(0, 300)) + " is not a registry, namespace or repository");
    }
    return prefix;
}

IdentityRule read_identity(const Field& field) {
    using Match = IdentityRule::Type;
    const std::string type =
        field.at("type").choice({"matchExact", "matchRepoDigestOrExact", "matchRepository",
                                 "exactReference", "exactRepository", "remapIdentity"});
    if (type == "exactReference") {
        field.only({"type", "dockerReference"});
        return {Match::exact_reference, read_name(field.at("dockerReference"), true)};
    }
    if (type == "exactRepository") {
        field.only({"type", "dockerRepository"});
        return {Match::exact_repository, read_name(field.at("dockerRepository"), false)};
    }
    if (type == "remapIdentity") {
        field.only({"type", "prefix", "signedPrefix"});
        return {.type = Match::remap,
                .prefix = read_prefix(field.at("prefix")),
                .signed_prefix = read_prefix(field.at("signedPrefix"))};
    }
    field.only({"type"});
    return {type == "matchExact"        ? Match::match_exact
            : type == "matchRepository" ? Match::match_repository
                                        : Match::match_digest_or_exact};
}

Field exactly_one(const Field& field, const List& keys) {
    List present;
    std::copy_if(keys.begin(), keys.end(), std::back_inserter(present),
                 [&](const std::string& key) { return field.has(key); });
    if (present.size() != 1) {
        field.fail("this requirement needs exactly one of " + joined(keys, ", "));
    }
    return field.at(present[0]);
}

/// From keyPath, keyPaths, keyData or keyDatas.
std::vector<KeySource> read_keys(const Field& field) {
    std::vector<KeySource> keys;
    for (const Field& each : field.key().ends_with('s') ? field.elements() : std::vector{field}) {
        if (field.key().starts_with("keyPath")) {
            keys.push_back({.path = each.text()});
            continue;
        }
        std::string text = each.text();
        std::erase_if(text, [](char c) { return c == '\r' || c == '\n'; });
        const auto data = base64_decode(text);
        if (!data) {
            each.fail(quote(field.key()) + " is not base64", "encode the key with \"base64 -w0\"");
        }
        keys.push_back({.data = *data});
    }
    return keys;
}

Requirement read_gpg(const Field& field) {
    field.only({"type", "keyType", "keyPath", "keyPaths", "keyData", "signedIdentity"});
    const std::string key_type = field.at("keyType").choice(
        {"GPGKeys", "signedByGPGKeys", "X509Certificates", "signedByX509CAs"});
    auto keys = read_keys(exactly_one(field, {"keyPath", "keyPaths", "keyData"}));
    return key_type == "GPGKeys" ? Requirement{Type::gpg, std::move(keys)}
                                 : Requirement{.type = Type::unsupported, .feature = key_type};
}

Requirement read_sigstore(const Field& field) {
    const List sources{"keyPath", "keyPaths", "keyData", "keyDatas", "fulcio", "pki"};
    const List unsupported{"fulcio",
                           "pki",
                           "rekorPublicKeyPath",
                           "rekorPublicKeyPaths",
                           "rekorPublicKeyData",
                           "rekorPublicKeyDatas"};
    List keys{"type", "signedIdentity", "keyPath", "keyPaths", "keyData", "keyDatas"};
    keys.insert(keys.end(), unsupported.begin(), unsupported.end());
    const Field source = exactly_one(field.only(keys), sources);
    for (const std::string& feature : unsupported) {
        if (field.has(feature)) {
            return {.type = Type::unsupported, .feature = feature};
        }
    }
    return {Type::sigstore, read_keys(source)};
}

Requirement read_requirement(const Field& field) {
    const std::string type = field.at("type").choice(
        {"insecureAcceptAnything", "reject", "signedBy", "sigstoreSigned", "signedBaseLayer"});
    if (type == "signedBaseLayer") {
        read_identity(field.only({"type", "baseLayerIdentity"}).at("baseLayerIdentity"));
        return {.type = Type::unsupported, .feature = type};
    }
    if (type == "insecureAcceptAnything" || type == "reject") {
        field.only({"type"});
        return {type == "reject" ? Type::reject : Type::accept};
    }
    Requirement requirement = type == "signedBy" ? read_gpg(field) : read_sigstore(field);
    if (field.has("signedIdentity")) {
        requirement.identity = read_identity(field.at("signedIdentity"));
    }
    return requirement;
}

Rule read_rule(const Field& field, std::string origin) {
    Rule rule{std::move(origin)};
    for (const Field& element : field.elements()) {
        rule.requirements.push_back(read_requirement(element));
    }
    return rule;
}

/// The scope as it is looked up. One that could never match would silently demand nothing.
std::string read_scope(const std::string& transport, const Field& field) {
    std::string scope = field.key();
    if (scope.empty()) {
        return scope;
    }
    const std::string refusal =
        fmt::format("{} is not a scope of {}", quote(scope.substr(0, 300)), quote(transport));
    if (transport == "docker") {
        // Hosts are compared in lower case.
        std::transform(scope.begin(), std::find(scope.begin(), scope.end(), '/'), scope.begin(),
                       [](unsigned char c) { return std::tolower(c); });
        if (scope.ends_with('/') || scope.find("://") != std::string::npos ||
            scope.find('*', 1) != std::string::npos || scope.find(' ') != std::string::npos) {
            log::warn(refusal + ", so no image will match it");
        }
    } else if (transport == "docker-archive") {
        field.fail(refusal, "that transport has only the scope \"\"");
    } else if (transport == "containers-storage" && !scope.starts_with('[')) {
        field.fail(refusal, "start it with [DRIVER@ROOT] or [ROOT]");
    } else if ((transport == "oci" || transport == "oci-archive" || transport == "sif") &&
               (!scope.starts_with('/') || scope.ends_with('/') ||
                std::filesystem::path(scope).lexically_normal().string() != scope)) {
        field.fail(refusal, "write a plain absolute path, or \"\" for every path");
    }
    return scope;
}

}  // namespace

std::string KeySource::read() const {
    return path.empty() ? data : read_file(path, max_key_bytes);
}

bool Rule::has(Type type) const {
    return std::any_of(requirements.begin(), requirements.end(),
                       [&](const Requirement& each) { return each.type == type; });
}

bool Rule::accepts_anything() const {
    return !needs_signatures() && !has(Type::reject) && !has(Type::unsupported);
}

Policy Policy::load(const Variables& variables) {
    List paths{system_policy_file};
    // Podman ignores XDG_CONFIG_HOME for this file.
    if (const std::string home = value_or(variables, "HOME"); !home.empty()) {
        const std::string own = home + "/.config/containers/policy.json";
        if (access(own.c_str(), F_OK) == 0) {
            paths.insert(paths.begin(), own);
        }
    }
    for (const std::string& path : paths) {
        if (const auto text = read_file_if_exists(path, max_policy_bytes)) {
            return parse(*text, path);
        }
    }
    Policy policy;
    policy.default_.origin = fmt::format("the absence of {}", system_policy_file);
    return policy;
}

Policy Policy::parse(std::string_view text, const std::string& path) {
    const StrictJson document(text, path);
    const Field root = document.root().only({"default", "transports"});
    Policy policy;
    policy.default_ = read_rule(root.at("default"), "the default of " + path);
    if (!root.has("transports")) {
        return policy;
    }
    for (const Field& transport : root.at("transports").members()) {
        for (const Field& scope : transport.members()) {
            Rule rule = read_rule(scope, fmt::format("the {} scope {} of {}", transport.key(),
                                                     quote(scope.key()), path));
            if (!policy.transports_[transport.key()]
                     .emplace(read_scope(transport.key(), scope), std::move(rule))
                     .second) {
                scope.fail("the scope " + quote(scope.key()) + " is given twice");
            }
        }
    }
    return policy;
}

const Rule& Policy::rule(const std::string& transport, std::vector<std::string> scopes) const {
    scopes.emplace_back();
    if (const auto rules = transports_.find(transport); rules != transports_.end()) {
        for (const std::string& scope : scopes) {
            if (const auto found = rules->second.find(scope); found != rules->second.end()) {
                return found->second;
            }
        }
    }
    return default_;
}

bool Policy::has_scopes(const std::string& transport) const {
    const auto rules = transports_.find(transport);
    return rules != transports_.end() && rules->second.size() > rules->second.count("");
}

}  // namespace brolga::parallax
