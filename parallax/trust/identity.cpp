#include "parallax/trust/identity.hpp"

#include "base/error.hpp"
#include "base/text.hpp"

namespace brolga::parallax {

namespace {

constexpr size_t npos = std::string::npos;

/// A digest says which image is meant, so any version in the same repository will do.
bool matches_digest_or_exactly(const Identity& asked, const Identity& signed_as) {
    return !signed_as.version.empty() && asked.repository == signed_as.repository &&
           (asked.version.starts_with('@') || asked.version == signed_as.version);
}

}  // namespace

Identity identity_of(const Reference& name) {
    return {name.host + "/" + name.path, name.digest.empty() ? ":" + name.tag : "@" + name.digest};
}

std::optional<Identity> parse_identity(std::string_view text) {
    try {
        Reference name = parse_reference(text);
        // These two are Enroot's.
        if (!name.user.empty() || text.find('#') != npos) {
            return std::nullopt;
        }
        name = name.host.empty() ? name.on_host("docker.io") : name;
        const size_t version = text.find_first_of(":@", text.rfind('/') + 1);
        return Identity{identity_of(name).repository,
                        version == npos ? "" : std::string(text.substr(version))};
    } catch (const Error&) {
        return std::nullopt;
    }
}

std::vector<std::string> scopes_of(const Identity& name) {
    std::vector<std::string> scopes{name.str(), name.repository};
    while (scopes.back().find('/') != npos) {
        scopes.push_back(scopes.back().substr(0, scopes.back().rfind('/')));
    }
    const std::string host = host_without_port(scopes.back());
    for (size_t dot = host.find('.'); dot != npos; dot = host.find('.', dot + 1)) {
        scopes.push_back("*" + host.substr(dot));
    }
    return scopes;
}

bool IdentityRule::accepts(const Identity& asked, const Identity& signed_as) const {
    switch (type) {
    case Type::match_exact:
        return asked == signed_as;
    case Type::match_digest_or_exact:
        return matches_digest_or_exactly(asked, signed_as);
    case Type::match_repository:
        return asked.repository == signed_as.repository;
    case Type::exact_reference:
        return expected == signed_as;
    case Type::exact_repository:
        return expected.repository == signed_as.repository;
    case Type::remap:
        Identity moved = asked;
        if ((asked.repository + "/").starts_with(prefix + "/")) {
            moved.repository.replace(0, prefix.size(), signed_prefix);
        }
        return matches_digest_or_exactly(moved, signed_as);
    }
    return false;
}

}  // namespace brolga::parallax
