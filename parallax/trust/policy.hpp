#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "base/variables.hpp"
#include "parallax/trust/identity.hpp"

// containers-policy.json(5).
namespace brolga::parallax {

inline constexpr const char* system_policy_file = "/etc/containers/policy.json";

/// A file of keys, or the keys themselves.
struct KeySource {
    std::string path;
    std::string data;

    std::string read() const;
    /// For messages.
    std::string label() const { return path.empty() ? "the policy's keyData" : path; }
};

struct Requirement {
    enum class Type { accept, reject, gpg, sigstore, unsupported };

    Type type = Type::accept;
    std::vector<KeySource> keys;
    IdentityRule identity;
    /// What Podman's format allows but Brolga cannot check, such as "fulcio".
    std::string feature;
};

/// All that one scope asks of an image.
struct Rule {
    /// Such as `the scope "quay.io" of /etc/containers/policy.json`.
    std::string origin;
    std::vector<Requirement> requirements;

    bool has(Requirement::Type type) const;
    bool needs_signatures() const {
        return has(Requirement::Type::gpg) || has(Requirement::Type::sigstore);
    }
    bool accepts_anything() const;
};

class Policy {
public:
    /// The user's own file, else the system's; with no variables, the system's. If there is none,
    /// every image is accepted.
    static Policy load(const Variables& variables);
    static Policy parse(std::string_view text, const std::string& path);

    /// That of the first of `scopes` that the transport has, else its own default, else the file's.
    const Rule& rule(const std::string& transport, std::vector<std::string> scopes) const;
    const Rule& rule(const Identity& name) const { return rule("docker", scopes_of(name)); }
    /// True if the transport has more than a default.
    bool has_scopes(const std::string& transport) const;

private:
    Rule default_;
    std::map<std::string, std::map<std::string, Rule>> transports_;
};

}  // namespace brolga::parallax
