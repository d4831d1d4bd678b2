#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "base/variables.hpp"
#include "parallax/trust/identity.hpp"

namespace brolga::parallax {

/// Where signatures are kept: containers-registries.d(5).
class SignaturePlaces {
public:
    /// The user's directory, else the system's.
    static SignaturePlaces load(const Variables& variables);
    /// Adds one file. No scope may be in two.
    void merge(std::string_view text, const std::string& path);

    const std::string& directory() const { return directory_; }
    /// A file, http or https URL.
    std::string lookaside(const Identity& name) const;
    bool uses_attachments(const Identity& name) const;

private:
    struct Scope {
        std::string file;
        std::string lookaside;
        std::optional<bool> uses_attachments;
    };

    std::vector<Scope> covering(const Identity& name) const;

    std::string directory_;
    std::string built_in_;
    /// "default-docker" is under the empty name.
    std::map<std::string, Scope> scopes_;
};

}  // namespace brolga::parallax
