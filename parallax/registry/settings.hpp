#pragma once

#include <map>
#include <string>
#include <vector>

#include "base/variables.hpp"
#include "parallax/oci/reference.hpp"
#include "parallax/registry/http.hpp"

// What Podman's configuration files say about registries.
namespace brolga::parallax {

/// One place from which an image can be pulled.
struct Endpoint {
    Reference reference;
    /// Allows unverified TLS, and then plain HTTP.
    bool insecure = false;
};

/// registries.conf and its drop-ins.
class RegistriesConf {
public:
    /// Reads the user's files, else the system's.
    static RegistriesConf load(const Variables& variables);
    /// Applies one file's text over what came before.
    void merge(const std::string& text, const std::string& path);

    /// The full names that a name may mean, in order; Docker Hub's if nothing else is configured.
    std::vector<Reference> candidates(const Reference& name) const;
    /// The names that Podman looks for in its own storage, in order, starting with `name`.
    std::vector<Reference> podman_spellings(const Reference& name) const;
    /// Throws if `name` has several candidates and the configuration forbids trying each.
    void refuse_ambiguous(const Reference& name) const;
    /// A full name's mirrors, then its own location. Throws AccessDenied if it is blocked.
    std::vector<Endpoint> endpoints(const Reference& name) const;
    /// True if the whole of this host is a registry that is marked as insecure.
    bool is_insecure(const std::string& host) const;

private:
    struct Location {
        std::string location;
        bool insecure = false;
        bool for_tags = true;
        bool for_digests = true;
    };
    struct Entry {
        std::string file;
        bool blocked = false;
        /// The mirrors, then the registry itself.
        std::vector<Location> locations;
    };

    std::vector<std::string> search_;
    bool enforcing_ = false;
    std::map<std::string, std::string> aliases_;
    std::map<std::string, Entry> by_prefix_;
};

/// The other names under which a store may have an image: a short name's full ones, and the short
/// one for "localhost/NAME", which is what Podman calls it.
std::vector<Reference> other_spellings(const Reference& name, const Variables& variables);

/// $XDG_CONFIG_HOME, else ~/.config; empty if there is no home.
std::string user_config_directory(const Variables& variables);
/// From the host's directory in certs.d.
TlsSettings tls_settings(const std::string& host, const Variables& variables);

}  // namespace brolga::parallax
