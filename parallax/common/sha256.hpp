#pragma once

#include <array>
#include <memory>
#include <string>
#include <string_view>

struct evp_md_ctx_st;

namespace brolga::parallax {

class Sha256 {
public:
    Sha256();

    void update(std::string_view data);
    /// Each of these ends the message and starts a new one.
    std::array<unsigned char, 32> finish_bytes();
    /// "sha256:" and 64 hexadecimal digits.
    std::string finish();
    /// What `finish` would give, without ending the message.
    std::string so_far() const;

private:
    std::unique_ptr<evp_md_ctx_st, void (*)(evp_md_ctx_st*)> context_;
};

/// "sha256:" and 64 hexadecimal digits.
std::string sha256_digest(std::string_view data);
/// True for exactly that form, in lower case.
bool is_sha256_digest(std::string_view text);

}  // namespace brolga::parallax
