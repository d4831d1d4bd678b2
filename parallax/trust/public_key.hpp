#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "parallax/trust/policy.hpp"

struct evp_pkey_st;

namespace brolga::parallax {

/// An ECDSA, RSA or Ed25519 key, as in cosign.pub.
class PublicKey {
public:
    explicit PublicKey(const KeySource& source);

    const std::string& label() const { return label_; }
    /// "sha256:..." of its DER form.
    std::string fingerprint() const;
    bool has_signed(std::string_view message, std::string_view signature) const;

private:
    std::string label_;
    std::shared_ptr<evp_pkey_st> key_;
};

}  // namespace brolga::parallax
