#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/atomic_file.hpp"
#include "base/process.hpp"
#include "parallax/trust/policy.hpp"

namespace brolga::parallax {

/// OpenPGP keys in a throwaway home of GnuPG's, which is how Podman uses them too.
class GpgKeyring {
public:
    struct Message {
        std::string text;
        std::string user;
        /// Of the primary key.
        std::string fingerprint;
    };

    /// Throws if one of them holds no key.
    explicit GpgKeyring(const std::vector<KeySource>& keys);

    /// Throws unless one of the keys signed it, and neither has expired or been revoked.
    Message open(std::string_view signed_message) const;

private:
    /// `err` holds GnuPG's status lines.
    Output gpg(const std::vector<std::string>& arguments, std::string_view input) const;

    /// A job's TMPDIR may not exist on this node.
    TemporaryDirectory home_{"/tmp"};
};

}  // namespace brolga::parallax
