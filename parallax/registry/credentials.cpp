#include "parallax/registry/credentials.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>

#include "base/log.hpp"
#include "base/process.hpp"
#include "base/text.hpp"
#include "parallax/common/base64.hpp"
#include "parallax/common/json.hpp"
#include "parallax/registry/settings.hpp"

namespace brolga::parallax {

namespace {

constexpr auto npos = std::string::npos;

/// A key of "auths" as "host[/path]". Docker writes some as URLs, whose path means nothing.
std::string normalised_key(std::string key) {
    if (const size_t scheme = key.find("://"); scheme != npos) {
        key = key.substr(scheme + 3, key.find('/', scheme + 3) - scheme - 3);
    }
    key.erase(key.find_last_not_of('/') + 1);
    const size_t slash = std::min(key.find('/'), key.size());
    return canonical_host(key.substr(0, slash)) + key.substr(slash);
}

std::optional<Credentials> from_entry(const Json& entry, const std::string& path) {
    Credentials found{text_of(entry, "username"), text_of(entry, "password"), false, quote(path)};
    if (const std::string encoded = text_of(entry, "auth"); !encoded.empty()) {
        const std::string pair = base64_decode(encoded).value_or("");
        const size_t colon = pair.find(':');
        if (colon == npos) {
            throw Error(quote(path) + " has an \"auth\" that is not USER:PASSWORD in base64",
                        "log in again with \"podman login\"");
        }
        found.user = pair.substr(0, colon);
        found.secret = pair.substr(colon + 1);
    }
    if (const std::string token = text_of(entry, "identitytoken"); !token.empty()) {
        found.secret = token;
        found.is_identity_token = true;
    }
    return found.secret.empty() ? std::nullopt : std::optional(found);
}

std::optional<Credentials> from_helper(const std::string& name, const std::string& host,
                                       bool is_optional, const Variables& variables,
                                       Deadline deadline) {
    const std::string program = "docker-credential-" + name;
    if (name.find('/') != npos) {
        throw Error(quote(name) + " is not the name of a credential helper");
    }
    if (is_optional && !find_program(program, value_or(variables, "PATH", system_path))) {
        return std::nullopt;
    }
    const Output answer = run({.argv = {program, "get"}, .env = variables}, deadline,
                              host == "docker.io" ? "https://index.docker.io/v1/" : host);
    if (answer.status != 0) {
        // Its output is not shown: nobody can say what a failing helper prints.
        if (answer.out.find("credentials not found") == npos) {
            log::warn(fmt::format("{} failed with status {}, so it gives no login for {}", program,
                                  answer.status, host));
        }
        return std::nullopt;
    }
    return read_json(answer.out, "the answer of " + program, [&](const Json& root) {
        const std::string user = text_of(root, "Username");
        const Credentials found{user, text_of(root, "Secret"), user == "<token>", program};
        return found.secret.empty() ? std::nullopt : std::optional(found);
    });
}

std::optional<Credentials> from_auth_file(const Json& root, const std::string& path,
                                          const Reference& image, const Variables& variables,
                                          Deadline deadline) {
    for (const auto& helper : member(root, "credHelpers").items()) {
        if (normalised_key(helper.key()) == image.host) {
            return from_helper(helper.value().get<std::string>(), image.host, false, variables,
                               deadline);
        }
    }
    const Json& entries = path.ends_with("/.dockercfg") ? root : member(root, "auths");
    for (std::string wanted = image.host + "/" + image.path + "/"; wanted.find('/') != npos;) {
        wanted.erase(wanted.rfind('/'));
        for (const auto& entry : entries.items()) {
            if (normalised_key(entry.key()) == wanted) {
                if (auto found = from_entry(entry.value(), path)) {
                    return found;
                }
            }
        }
    }
    // A configuration that was copied from a laptop names a helper that the cluster lacks.
    const std::string store = text_of(root, "credsStore");
    return store.empty() ? std::nullopt : from_helper(store, image.host, true, variables, deadline);
}

std::string below(const std::string& directory, const char* name) {
    return directory.empty() ? "" : directory + name;
}

std::vector<std::string> auth_files(const Variables& variables) {
    if (const std::string chosen = value_or(variables, "REGISTRY_AUTH_FILE"); !chosen.empty()) {
        return {chosen};
    }
    const std::string home = value_or(variables, "HOME");
    return {below(value_or(variables, "XDG_RUNTIME_DIR"), "/containers/auth.json"),
            below(user_config_directory(variables), "/containers/auth.json"),
            below(value_or(variables, "DOCKER_CONFIG", below(home, "/.docker")), "/config.json"),
            below(home, "/.dockercfg")};
}

/// Nothing if it is absent or out of reach, as another user's XDG_RUNTIME_DIR is.
std::optional<std::string> read_credentials_file(const std::string& path) {
    try {
        return read_file_if_exists(path, 4 << 20);
    } catch (const SystemError& error) {
        log::debug(error.what());
        return std::nullopt;
    }
}

/// Enroot gives such a password to a shell. Only a plain variable can be honoured without one.
std::string expand_password(const NetrcEntry& entry, const std::string& path,
                            const Variables& variables) {
    if (!entry.password.starts_with('$')) {
        return entry.password;
    }
    std::string name = entry.password.substr(1);
    if (name.starts_with('{') && name.ends_with('}')) {
        name = name.substr(1, name.size() - 2);
    }
    if (name.empty() || !std::all_of(name.begin(), name.end(), [](unsigned char c) {
            return std::isalnum(c) != 0 || c == '_';
        })) {
        throw Error(fmt::format("{}:{}: this password needs a shell, and Brolga runs none", path,
                                entry.line),
                    "put the command's output in a variable and write \"password $NAME\", or use "
                    "a credential helper");
    }
    std::string value = value_or(variables, name);
    if (value.empty()) {
        throw Error(
            fmt::format("{}:{}: the password names a variable that is not set", path, entry.line),
            "export it before submitting");
    }
    return value;
}

std::optional<Credentials> from_enroot(const Reference& image, const std::string& token_host,
                                       const Variables& variables) {
    const std::string path = below(value_or(variables, "ENROOT_CONFIG_PATH",
                                            below(user_config_directory(variables), "/enroot")),
                                   "/.credentials");
    const std::vector<NetrcEntry> entries = parse_netrc(read_credentials_file(path).value_or(""));
    // Any registry can name any token service, so that service's line is only for its own domain.
    const std::string name = host_without_port(image.host);
    const std::string service = host_without_port(token_host);
    const bool related =
        service.ends_with("." + name) || (name == "nvcr.io" && service == "authn.nvidia.com");
    for (const std::string& host : {image.host, name, related ? service : name}) {
        for (const NetrcEntry& entry : entries) {
            if (canonical_host(entry.machine) == host && !entry.password.empty() &&
                (image.user.empty() || image.user == entry.login)) {
                return Credentials{entry.login, expand_password(entry, path, variables), false,
                                   quote(path)};
            }
        }
    }
    return std::nullopt;
}

/// Reads part of a header from `at`, and leaves that beyond the `end` that follows it.
std::string read_value(std::string_view header, size_t& at, char end) {
    std::string value;
    for (; at < header.size() && header[at] != end; ++at) {
        at += end == '"' && header[at] == '\\' && at + 1 < header.size() ? 1 : 0;
        value += header[at];
    }
    ++at;
    return value;
}

}  // namespace

std::string Credentials::basic() const {
    return "Basic " + base64_encode(user + ":" + secret);
}

std::optional<Credentials> find_credentials(const Reference& image, const std::string& token_host,
                                            const Variables& variables, Deadline deadline) {
    for (const std::string& path : auth_files(variables)) {
        const std::string text = read_credentials_file(path).value_or("");
        if (trim(text).empty()) {
            continue;
        }
        auto found = read_json(text, quote(path), [&](const Json& root) {
            return from_auth_file(root, path, image, variables, deadline);
        });
        if (found && (image.user.empty() || image.user == found->user)) {
            return found;
        }
    }
    return from_enroot(image, token_host, variables);
}

std::vector<NetrcEntry> parse_netrc(std::string_view text) {
    std::vector<NetrcEntry> entries;
    std::string keyword;
    size_t line = 1;
    for (size_t at = 0; at < text.size();) {
        if (std::isspace(static_cast<unsigned char>(text[at])) != 0) {
            line += text[at++] == '\n' ? 1 : 0;
            continue;
        }
        if (text[at] == '#' && keyword.empty()) {
            at = text.find('\n', at);
            continue;
        }
        const bool quoted = text[at] == '"';
        const size_t start = at + (quoted ? 1 : 0);
        const size_t end =
            std::min(text.find_first_of(quoted ? "\"\n" : " \t\r\n", start), text.size());
        const std::string word(text.substr(start, end - start));
        at = end + (text.substr(end).starts_with('"') ? 1 : 0);
        if (keyword.empty() && word == "default") {
            // It would go to any registry that asked, so it gets a name that matches none.
            entries.emplace_back();
        } else if (keyword.empty()) {
            keyword = word == "machine" || word == "login" || word == "password" ? word : "";
        } else if (const std::string key = std::exchange(keyword, ""); key == "machine") {
            entries.push_back({.machine = word});
        } else if (!entries.empty()) {
            (key == "login" ? entries.back().login : entries.back().password) = word;
            entries.back().line = line;
        }
    }
    return entries;
}

Challenge parse_challenge(std::string_view header) {
    std::vector<Challenge> offered;
    for (size_t at = 0; (at = header.find_first_not_of(" \t,", at)) != npos;) {
        const size_t end = std::min(header.find_first_of(" \t,=", at), header.size());
        std::string word(header.substr(at, end - at));
        std::transform(word.begin(), word.end(), word.begin(),
                       [](unsigned char c) { return std::tolower(c); });
        at = end;
        if (!header.substr(at).starts_with('=')) {
            offered.push_back({word});
            continue;
        }
        const bool quoted = header.substr(++at).starts_with('"');
        at += quoted ? 1 : 0;
        const std::string value = read_value(header, at, quoted ? '"' : ',');
        if (!offered.empty()) {
            offered.back().parameters[word] = value;
        }
    }
    for (const char* scheme : {"bearer", "basic"}) {
        for (const Challenge& challenge : offered) {
            if (challenge.scheme == scheme) {
                return challenge;
            }
        }
    }
    return {};
}

Token parse_token(std::string_view body) {
    return read_json(body, "the token service's answer", [](const Json& root) {
        const std::string token = text_of(root, "token");
        const Json& stated = member(root, "expires_in");
        const double seconds = stated.is_number() && stated > 0 ? stated.get<double>() : 60;
        return Token{token.empty() ? text_of(root, "access_token") : token,
                     std::chrono::seconds(static_cast<long>(std::min(seconds, 86400.0)))};
    });
}

std::string error_summary(std::string_view body) {
    try {
        return read_json(body, "", [](const Json& root) {
            const Json& first = root.at("errors").at(0);
            return quote(
                (text_of(first, "code") + ": " + text_of(first, "message")).substr(0, 300));
        });
    } catch (const Error&) {
        return {};
    }
}

std::vector<std::string> parse_warnings(std::string_view header) {
    constexpr std::string_view opening = "299 - \"";
    constexpr size_t limit = 4096;  // The distribution specification's, for all together.
    header = header.substr(0, limit);
    std::vector<std::string> texts;
    for (size_t at = 0; (at = header.find(opening, at)) != npos;) {
        at += opening.size();
        texts.push_back(read_value(header, at, '"'));
    }
    return texts;
}

}  // namespace brolga::parallax
