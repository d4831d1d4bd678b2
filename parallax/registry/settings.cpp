#include "parallax/registry/settings.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include "base/fd.hpp"
#include "base/text.hpp"
#include "parallax/common/errors.hpp"
#include "parallax/common/files.hpp"
#include "parallax/common/toml.hpp"

namespace brolga::parallax {

namespace {

/// How much of `name` the prefix stands for, or 0 if it does not apply.
size_t matched_length(const std::string& prefix, const std::string& name) {
    if (prefix.starts_with("*.")) {
        const std::string host = name.substr(0, name.find_first_of(":/"));
        return host.ends_with(prefix.substr(1)) ? host.size() : 0;
    }
    // As in Podman, "example.org" also covers "example.org:5000".
    const bool at_boundary = name.starts_with(prefix) &&
                             (name.size() == prefix.size() ||
                              std::string_view("/:@").find(name[prefix.size()]) != prefix.npos);
    return at_boundary ? prefix.size() : 0;
}

std::string without_last_slash(std::string text) {
    text.erase(text.find_last_not_of('/') + 1);
    return text;
}

}  // namespace

std::string user_config_directory(const Variables& variables) {
    const std::string home = value_or(variables, "HOME");
    return value_or(variables, "XDG_CONFIG_HOME", home.empty() ? "" : home + "/.config");
}

RegistriesConf RegistriesConf::load(const Variables& variables) {
    const std::string directory = user_config_directory(variables);
    const std::string system = "/etc/containers/registries.conf";
    const std::string user = directory.empty() ? "" : directory + "/containers/registries.conf";
    const bool has_own = access(user.c_str(), F_OK) == 0;
    std::vector<std::string> files{
        value_or(variables, "CONTAINERS_REGISTRIES_CONF", has_own ? user : system)};
    for (const std::string& main : {has_own ? "" : system, user}) {
        const std::string drop_ins = main + ".d/";
        if (main.empty() || access(drop_ins.c_str(), R_OK) != 0) {
            continue;
        }
        for (const std::string& name : list_directory(drop_ins)) {
            if (name.ends_with(".conf")) {
                files.push_back(drop_ins + name);
            }
        }
    }
    RegistriesConf conf;
    for (const std::string& path : files) {
        if (const auto text = read_file_if_exists(path, 4 << 20)) {
            conf.merge(*text, path);
        }
    }
    return conf;
}

void RegistriesConf::merge(const std::string& text, const std::string& path) {
    const toml::table root = parse_toml(text, path);
    if (root.contains("unqualified-search-registries")) {
        search_ = toml_strings(root, "unqualified-search-registries");
    }
    if (root.contains("short-name-mode")) {
        enforcing_ = toml_value<std::string>(root, "short-name-mode") == "enforcing";
    }
    if (const toml::table* aliases = root["aliases"].as_table()) {
        for (const auto& [name, value] : *aliases) {
            aliases_[std::string(name)] = toml_value<std::string>(*aliases, name);
        }
    }
    // The first version of the format had three lists.
    const auto old_list = [&](std::string_view name) {
        const toml::table* table = root["registries"][name].as_table();
        return table == nullptr ? std::vector<std::string>() : toml_strings(*table, "registries");
    };
    if (const auto search = old_list("search"); !search.empty()) {
        search_ = search;
    }
    for (const std::string& host : old_list("insecure")) {
        by_prefix_[host] = {path, false, {{host, true}}};
    }
    for (const std::string& host : old_list("block")) {
        by_prefix_[host] = {path, true, {}};
    }
    for (const toml::table* registry : toml_tables(root, "registry")) {
        const auto read_location = [](const toml::table& table) {
            const auto use = toml_value<std::string>(table, "pull-from-mirror");
            return Location{without_last_slash(toml_value<std::string>(table, "location")),
                            toml_value<bool>(table, "insecure"), use != "digest-only",
                            use != "tag-only"};
        };
        Entry entry{path, toml_value<bool>(*registry, "blocked")};
        for (const toml::table* mirror : toml_tables(*registry, "mirror")) {
            entry.locations.push_back(read_location(*mirror));
            entry.locations.back().for_tags &=
                !toml_value<bool>(*registry, "mirror-by-digest-only");
        }
        const Location own = read_location(*registry);
        entry.locations.push_back({own.location, own.insecure});
        const std::string prefix = without_last_slash(toml_value<std::string>(*registry, "prefix"));
        if (prefix.empty() && own.location.empty()) {
            throw toml_error(*registry, "a [[registry]] needs a \"prefix\" or a \"location\"");
        }
        by_prefix_[prefix.empty() ? own.location : prefix] = entry;
    }
}

std::vector<Reference> RegistriesConf::candidates(const Reference& name) const {
    if (!name.host.empty()) {
        return {name};
    }
    if (const auto alias = aliases_.find(name.path);
        alias != aliases_.end() && !alias->second.empty()) {
        const Reference target = parse_reference(alias->second);
        Reference full = name;
        full.path = target.path;
        return {full.on_host(target.host.empty() ? "docker.io" : target.host)};
    }
    std::vector<Reference> names;
    names.reserve(search_.size());
    for (const std::string& host : search_) {
        names.push_back(name.on_host(without_last_slash(host)));
    }
    return names.empty() ? std::vector{name.on_host("docker.io")} : names;
}

std::vector<Reference> RegistriesConf::podman_spellings(const Reference& name) const {
    if (!name.host.empty()) {
        return {name};
    }
    const auto alias = aliases_.find(name.path);
    const bool has_alias = alias != aliases_.end() && !alias->second.empty();
    std::vector<Reference> names = candidates(name);
    names.insert(names.begin() + (has_alias ? 1 : 0), name.on_host("localhost"));
    names.insert(names.begin(), name);
    names.push_back(name.on_host("docker.io"));
    return names;
}

std::vector<Reference> other_spellings(const Reference& name, const Variables& variables) {
    if (name.host == "localhost") {
        return {name.on_host("")};
    }
    return name.host.empty() ? RegistriesConf::load(variables).candidates(name)
                             : std::vector<Reference>();
}

void RegistriesConf::refuse_ambiguous(const Reference& name) const {
    if (enforcing_ && candidates(name).size() > 1) {
        throw Error(fmt::format("{} could be in any of {}, and registries.conf forbids guessing",
                                quote(name.str()), joined(search_, ", ")),
                    "put the registry before it, as in " + quote(candidates(name)[0].str()));
    }
}

std::vector<Endpoint> RegistriesConf::endpoints(const Reference& name) const {
    const std::string text = name.str();
    const std::pair<const std::string, Entry>* best = nullptr;
    for (const auto& each : by_prefix_) {
        if (matched_length(each.first, text) > 0 &&
            (best == nullptr || each.first.size() > best->first.size())) {
            best = &each;
        }
    }
    if (best == nullptr) {
        return {{name}};
    }
    const auto& [prefix, entry] = *best;
    if (entry.blocked) {
        throw AccessDenied(fmt::format("{} is blocked by {}", quote(text), quote(entry.file)),
                           "use an image from a registry that this site allows");
    }
    std::vector<Endpoint> endpoints;
    for (const Location& place : entry.locations) {
        if (!(name.digest.empty() ? place.for_tags : place.for_digests)) {
            continue;
        }
        Reference moved =
            place.location.empty()
                ? name
                : parse_reference(place.location + text.substr(matched_length(prefix, text)));
        if (moved.host.empty()) {
            throw Error(fmt::format("{}: the location {} does not start with a registry's host",
                                    entry.file, quote(place.location)));
        }
        moved.user = moved.host == name.host ? name.user : "";
        endpoints.push_back({moved, place.insecure});
    }
    return endpoints;
}

bool RegistriesConf::is_insecure(const std::string& host) const {
    const auto found = by_prefix_.find(host);
    return found != by_prefix_.end() && !found->second.blocked &&
           found->second.locations.back().insecure;
}

TlsSettings tls_settings(const std::string& host, const Variables& variables) {
    const std::string user = user_config_directory(variables);
    TlsSettings tls;
    for (const std::string& parent : {user.empty() ? "" : user + "/containers",
                                      std::string("/etc/containers"), std::string("/etc/docker")}) {
        const std::string directory = fmt::format("{}/certs.d/{}/", parent, host);
        if (parent.empty() || access(directory.c_str(), R_OK) != 0) {
            continue;
        }
        for (const std::string& name : list_directory(directory)) {
            if (name.ends_with(".crt")) {
                tls.authorities += read_file(directory + name, 4 << 20) + "\n";
            } else if (name.ends_with(".cert") && tls.client_certificate.empty()) {
                tls.client_certificate = directory + name;
                tls.client_key = directory + name.substr(0, name.size() - 5) + ".key";
            }
        }
        break;
    }
    return tls;
}

}  // namespace brolga::parallax
