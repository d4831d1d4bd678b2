#include "parallax/common/sha256.hpp"

#include <openssl/evp.h>

#include "base/error.hpp"

namespace brolga::parallax {

namespace {

constexpr std::string_view prefix = "sha256:";
constexpr std::string_view hex_digits = "0123456789abcdef";

void check(bool succeeded) {
    if (!succeeded) {
        throw Error("OpenSSL cannot compute SHA-256", "check OPENSSL_CONF and OPENSSL_MODULES");
    }
}

}  // namespace

Sha256::Sha256() : context_(EVP_MD_CTX_new(), EVP_MD_CTX_free) {
    check(context_ && EVP_DigestInit_ex(context_.get(), EVP_sha256(), nullptr) == 1);
}

void Sha256::update(std::string_view data) {
    check(EVP_DigestUpdate(context_.get(), data.data(), data.size()) == 1);
}

std::array<unsigned char, 32> Sha256::finish_bytes() {
    std::array<unsigned char, 32> bytes{};
    check(EVP_DigestFinal_ex(context_.get(), bytes.data(), nullptr) == 1);
    check(EVP_DigestInit_ex(context_.get(), nullptr, nullptr) == 1);
    return bytes;
}

std::string Sha256::finish() {
    std::string text(prefix);
    for (const unsigned char byte : finish_bytes()) {
        text += hex_digits[byte >> 4];
        text += hex_digits[byte & 15];
    }
    return text;
}

std::string Sha256::so_far() const {
    Sha256 copy;
    check(EVP_MD_CTX_copy_ex(copy.context_.get(), context_.get()) == 1);
    return copy.finish();
}

std::string sha256_digest(std::string_view data) {
    Sha256 hash;
    hash.update(data);
    return hash.finish();
}

bool is_sha256_digest(std::string_view text) {
    return text.size() == prefix.size() + 64 && text.starts_with(prefix) &&
           text.find_first_not_of(hex_digits, prefix.size()) == std::string_view::npos;
}

}  // namespace brolga::parallax
