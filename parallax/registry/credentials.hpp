#pragma once

#include <chrono>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/deadline.hpp"
#include "base/variables.hpp"
#include "parallax/oci/reference.hpp"

// Finding a user's login, and the messages of a registry's authentication.
namespace brolga::parallax {

struct Credentials {
    std::string user;
    std::string secret;
    /// The secret is to be exchanged for an access token, and is not a password.
    bool is_identity_token = false;
    /// The file or helper that gave them, for messages.
    std::string origin;

    /// The value of an Authorization header.
    std::string basic() const;
};

/// From Podman's and Docker's files and helpers, then Enroot's file. There, a line for the
/// registry's `token_host` will do too.
std::optional<Credentials> find_credentials(const Reference& image, const std::string& token_host,
                                            const Variables& variables, Deadline deadline);

struct NetrcEntry {
    std::string machine;
    std::string login;
    std::string password;
    size_t line = 0;
};

std::vector<NetrcEntry> parse_netrc(std::string_view text);

struct Challenge {
    /// "bearer" or "basic"; empty if the registry offers neither.
    std::string scheme;
    std::map<std::string, std::string> parameters;
};

/// The best challenge in a WWW-Authenticate header.
Challenge parse_challenge(std::string_view header);

struct Token {
    std::string value;
    std::chrono::seconds lifetime;
};

Token parse_token(std::string_view body);
/// A short, printable account of a registry's error body; empty if it is not in the usual form.
std::string error_summary(std::string_view body);
/// The texts in a Warning header that a registry means for the user.
std::vector<std::string> parse_warnings(std::string_view header);

}  // namespace brolga::parallax
