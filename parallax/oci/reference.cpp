#include "parallax/oci/reference.hpp"

#include <arpa/inet.h>
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <filesystem>

#include "base/error.hpp"
#include "base/text.hpp"
#include "parallax/common/sha256.hpp"

namespace brolga::parallax {

namespace {

constexpr auto npos = std::string_view::npos;

bool is_lower_or_digit(char c) {
    return (c >= 'a' && c <= 'z') || (c >= '0' && c <= '9');
}

bool is_upper(char c) {
    return c >= 'A' && c <= 'Z';
}

bool consists_of(std::string_view text, std::string_view beside_letters_and_digits) {
    return !text.empty() && std::all_of(text.begin(), text.end(), [&](char c) {
        return is_lower_or_digit(c) || is_upper(c) || beside_letters_and_digits.find(c) != npos;
    });
}

bool looks_like_host(std::string_view word) {
    return word == "localhost" || word.find_first_of(".:") != npos;
}

bool is_host(std::string_view host) {
    const bool bracketed = host.starts_with('[');
    const std::string name = host_without_port(host);
    if (bracketed) {
        in6_addr address{};
        if (host.find(']') == npos || !consists_of(name, ":.") ||
            inet_pton(AF_INET6, name.c_str(), &address) != 1) {
            return false;
        }
    } else if (!consists_of(name, ".-_") || name.starts_with('.') || name.starts_with('-')) {
        return false;
    }
    const std::string_view port = host.substr(name.size() + (bracketed ? 2 : 0));
    return port.empty() || (port[0] == ':' && parse_number<uint16_t>(port.substr(1)));
}

bool is_path_component(std::string_view part) {
    if (part.empty() || !is_lower_or_digit(part.front()) || !is_lower_or_digit(part.back())) {
        return false;
    }
    for (size_t at = 0; at < part.size(); ++at) {
        const size_t start = at;
        while (!is_lower_or_digit(part[at])) {
            ++at;
        }
        const std::string_view gap = part.substr(start, at - start);
        if (gap != "." && gap != "_" && gap != "__" && gap.find_first_not_of('-') != npos) {
            return false;
        }
    }
    return true;
}

struct Prefix {
    std::string_view text;
    SourceName::Kind kind;
};

// The first for each kind is the one that is printed.
constexpr std::array prefixes{Prefix{"oci:", SourceName::Kind::oci_directory},
                              Prefix{"oci-archive:", SourceName::Kind::oci_archive},
                              Prefix{"docker-archive:", SourceName::Kind::docker_archive},
                              Prefix{"containers-storage:", SourceName::Kind::podman},
                              Prefix{"podman://", SourceName::Kind::podman}};

bool names_a_file(std::string_view text) {
    return text.starts_with('/') || text.starts_with('.') ||
           (text.find(':') == npos &&
            (text.ends_with(".sqsh") || text.ends_with(".sif") || text.ends_with(".squashfs")));
}

std::string absolute(const std::string& path) {
    std::filesystem::path result;
    // Not lexically_normal: "link/.." is not the directory that holds the link.
    for (const auto& part : std::filesystem::absolute(path)) {
        if (!part.empty() && part != ".") {
            result /= part;
        }
    }
    return result;
}

}  // namespace

std::string host_without_port(std::string_view host) {
    if (host.starts_with('[')) {
        return std::string(host.substr(1, host.find(']') - 1));
    }
    return std::string(host.substr(0, host.find(':')));
}

bool is_loopback(std::string_view host) {
    const std::string name = host_without_port(host);
    in_addr address{};
    return name == "localhost" || name == "::1" ||
           (inet_pton(AF_INET, name.c_str(), &address) == 1 && ntohl(address.s_addr) >> 24 == 127);
}

std::string canonical_host(std::string_view host) {
    std::string name(host);
    for (char& c : name) {
        c = is_upper(c) ? static_cast<char>(c - 'A' + 'a') : c;
    }
    return name == "index.docker.io" || name == "registry-1.docker.io" ? "docker.io" : name;
}

std::string Reference::repository() const {
    // With a slash, a host such as "registry" would be read back as part of the path.
    return host.empty() ? path : host + (looks_like_host(host) ? "/" : "#") + path;
}

std::string Reference::str() const {
    return repository() + (digest.empty() ? ":" + tag : "@" + digest);
}

Reference Reference::on_host(std::string_view new_host) const {
    Reference moved = *this;
    moved.host = canonical_host(new_host);
    if (moved.host == "docker.io" && path.find('/') == npos) {
        moved.path = "library/" + path;
    }
    return moved;
}

Reference parse_reference(std::string_view text) {
    const auto refuse = [whole = text](std::string_view why) {
        return Error(fmt::format("{} is not an image name: {}", quote(whole.substr(0, 300)), why),
                     "write [REGISTRY/]NAME[:TAG][@DIGEST], or a path that starts with / or ./");
    };
    Reference reference;
    if (const size_t at = text.find('@'); at != npos &&
                                          !text.substr(at + 1).starts_with("sha256:") &&
                                          !text.substr(at + 1).starts_with("sha512:")) {
        reference.user = text.substr(0, at);
        if (reference.user.find(':') != npos) {
            // The text is not shown, as it may hold a password.
            throw Error("an image name has \":\" before an \"@\" that starts no digest",
                        "write a digest as @sha256:DIGITS, and keep passwords in a credentials "
                        "file (see \"podman login\")");
        }
        if (!consists_of(reference.user, "._-+$")) {
            throw refuse("what follows \"@\" is not a digest");
        }
        text.remove_prefix(at + 1);
    }
    if (const size_t at = text.find('@'); at != npos) {
        reference.digest = text.substr(at + 1);
        if (!is_sha256_digest(reference.digest)) {
            throw refuse("a digest is \"sha256:\" and 64 hexadecimal digits");
        }
        text = text.substr(0, at);
    }
    const size_t end = text.find_first_of("#/");
    const bool has_host = end != npos && (text[end] == '#' || looks_like_host(text.substr(0, end)));
    const std::string_view host = has_host ? text.substr(0, end) : std::string_view();
    if (has_host && !is_host(host)) {
        throw refuse(quote(host) + " is not a registry's host");
    }
    text.remove_prefix(has_host ? end + 1 : 0);
    if (const size_t colon = text.find(':'); colon != npos) {
        reference.tag = text.substr(colon + 1);
        if (!consists_of(reference.tag, "_.-") || reference.tag.size() > 128 ||
            reference.tag[0] == '.' || reference.tag[0] == '-') {
            throw refuse(quote(reference.tag.substr(0, 130)) + " is not a tag");
        }
        text = text.substr(0, colon);
    } else if (reference.digest.empty()) {
        reference.tag = "latest";
    }
    for (const std::string& part : split(text, '/', true)) {
        if (!is_path_component(part)) {
            throw refuse(std::any_of(part.begin(), part.end(), is_upper)
                             ? "a repository's name is in lower case"
                             : quote(part.substr(0, 100)) +
                                   " cannot be part of a repository's name");
        }
    }
    reference.path = text;
    reference = has_host ? reference.on_host(host) : reference;
    if (reference.repository().size() > 255) {
        throw refuse("it is longer than 255 characters");
    }
    return reference;
}

std::string SourceName::str() const {
    for (const Prefix& prefix : prefixes) {
        if (prefix.kind == kind) {
            return std::string(prefix.text) + location;
        }
    }
    if (kind != Kind::registry) {
        return location;
    }
    // A repository may be called "oci" or "sha256".
    const std::string text = reference.str();
    const bool misleads = is_sha256_digest(text) || text.starts_with("docker-daemon:") ||
                          std::any_of(prefixes.begin(), prefixes.end(), [&](const Prefix& prefix) {
                              return text.starts_with(prefix.text);
                          });
    return misleads ? "docker://" + text : text;
}

SourceName parse_source(const std::string& text) {
    using Kind = SourceName::Kind;
    if (text.find('\0') != npos) {
        throw Error(quote(text) + " is not an image name: it holds a null byte");
    }
    if (names_a_file(text)) {
        return {.kind = Kind::file, .location = absolute(text)};
    }
    if (is_sha256_digest(text)) {
        return {.kind = Kind::digest, .location = text};
    }
    for (const auto& [prefix, kind] : prefixes) {
        if (text.starts_with(prefix)) {
            const std::string rest = text.substr(prefix.size());
            if (rest.empty()) {
                throw Error(quote(text) + " names no image", "put a path or name after the colon");
            }
            return {.kind = kind, .location = kind == Kind::podman ? rest : absolute(rest)};
        }
    }
    if (text.starts_with("dockerd://") || text.starts_with("docker-daemon:")) {
        throw Error(quote(text) + " is in a Docker daemon, which Brolga does not talk to",
                    "write it out with \"docker save -o FILE\" and use docker-archive:FILE");
    }
    const std::string rest = text.starts_with("docker://") ? text.substr(9) : text;
    if (const size_t scheme = rest.find("://"); scheme != npos) {
        throw Error(quote(rest.substr(0, scheme + 3)) + " is not a kind of image source",
                    "name an image in a registry as REGISTRY/NAME:TAG");
    }
    return {.reference = parse_reference(rest)};
}

std::string digest_hex(std::string_view digest) {
    if (!is_sha256_digest(digest)) {
        throw Error(quote(digest.substr(0, 100)) + " is not a SHA-256 digest");
    }
    return std::string(digest.substr(7));
}

std::string short_digest(std::string_view digest) {
    return digest_hex(digest).substr(0, 12);
}

}  // namespace brolga::parallax
