#include "parallax/trust/public_key.hpp"

#include <openssl/err.h>
#include <openssl/evp.h>
#include <openssl/pem.h>

#include <algorithm>

#include "base/error.hpp"
#include "parallax/common/sha256.hpp"

namespace brolga::parallax {

namespace {

const unsigned char* bytes_of(std::string_view text) {
    return reinterpret_cast<const unsigned char*>(text.data());
}

/// Podman signs with SHA-256 whatever the key; cosign's bundles match the hash to the curve.
std::vector<const EVP_MD*> hashes_for(const EVP_PKEY* key) {
    if (EVP_PKEY_base_id(key) == EVP_PKEY_ED25519) {
        return {nullptr};
    }
    if (EVP_PKEY_base_id(key) == EVP_PKEY_EC && EVP_PKEY_bits(key) > 256) {
        return {EVP_sha256(), EVP_PKEY_bits(key) > 384 ? EVP_sha512() : EVP_sha384()};
    }
    return {EVP_sha256()};
}

}  // namespace

PublicKey::PublicKey(const KeySource& source) : label_(source.label()) {
    const std::string text = source.read();
    const std::unique_ptr<BIO, decltype(&BIO_free)> input(
        BIO_new_mem_buf(text.data(), static_cast<int>(text.size())), BIO_free);
    // Given an encrypted private key, OpenSSL would ask the terminal for its password.
    const auto no_password = [](char*, int, int, void*) { return -1; };
    key_.reset(input ? PEM_read_bio_PUBKEY(input.get(), nullptr, no_password, nullptr) : nullptr,
               EVP_PKEY_free);
    ERR_clear_error();
    const int type = key_ ? EVP_PKEY_base_id(key_.get()) : EVP_PKEY_NONE;
    if (type != EVP_PKEY_EC && type != EVP_PKEY_RSA && type != EVP_PKEY_ED25519) {
        throw Error(label_ + " holds no ECDSA, RSA or Ed25519 public key",
                    "it should start with \"-----BEGIN PUBLIC KEY-----\", as cosign.pub does");
    }
}

std::string PublicKey::fingerprint() const {
    std::string der(std::max(i2d_PUBKEY(key_.get(), nullptr), 0), '\0');
    auto* end = reinterpret_cast<unsigned char*>(der.data());
    i2d_PUBKEY(key_.get(), &end);
    return sha256_digest(der);
}

bool PublicKey::has_signed(std::string_view message, std::string_view signature) const {
    const std::vector<const EVP_MD*> hashes = hashes_for(key_.get());
    const bool valid = std::any_of(hashes.begin(), hashes.end(), [&](const EVP_MD* hash) {
        const std::unique_ptr<EVP_MD_CTX, decltype(&EVP_MD_CTX_free)> context(EVP_MD_CTX_new(),
                                                                              EVP_MD_CTX_free);
        return context &&
               EVP_DigestVerifyInit(context.get(), nullptr, hash, nullptr, key_.get()) == 1 &&
               EVP_DigestVerify(context.get(), bytes_of(signature), signature.size(),
                                bytes_of(message), message.size()) == 1;
    });
    // libcurl would take a leftover error for its own.
    ERR_clear_error();
    return valid;
}

}  // namespace brolga::parallax
