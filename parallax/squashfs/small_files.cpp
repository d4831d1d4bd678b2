#include "parallax/squashfs/small_files.hpp"

#include <openssl/evp.h>
#include <sys/random.h>

#include <algorithm>

#include "base/error.hpp"

namespace brolga::parallax {

namespace {

constexpr size_t max_slots = 1 << 20;

void check(bool succeeded) {
    if (!succeeded) {
        throw Error("OpenSSL cannot compute AES-GMAC", "check OPENSSL_CONF and OPENSSL_MODULES");
    }
}

}  // namespace

SmallFiles::SmallFiles() : cipher_(EVP_CIPHER_CTX_new(), EVP_CIPHER_CTX_free) {
    std::array<unsigned char, 16> secret{};
    if (getrandom(secret.data(), secret.size(), 0) < 0) {
        throw SystemError("cannot get random bytes");
    }
    check(cipher_ && EVP_EncryptInit_ex(cipher_.get(), EVP_aes_128_gcm(), nullptr, secret.data(),
                                        nullptr) == 1);
}

SmallFiles::Key SmallFiles::key_of(std::string_view data) {
    // One nonce will do, as no key leaves this object.
    constexpr std::array<unsigned char, 12> nonce{};
    Key key{};
    int length = 0;
    check(EVP_EncryptInit_ex(cipher_.get(), nullptr, nullptr, nullptr, nonce.data()) == 1 &&
          EVP_EncryptUpdate(cipher_.get(), nullptr, &length,
                            reinterpret_cast<const unsigned char*>(data.data()),
                            static_cast<int>(data.size())) == 1 &&
          EVP_EncryptFinal_ex(cipher_.get(), reinterpret_cast<unsigned char*>(key.data()),
                              &length) == 1 &&
          EVP_CIPHER_CTX_ctrl(cipher_.get(), EVP_CTRL_GCM_GET_TAG, sizeof key, key.data()) == 1);
    return key;
}

Location& SmallFiles::location_of(std::string_view data) {
    if (files_ == slots_.size() / 2) {
        make_room();
    }
    const Key key = key_of(data);
    Slot& slot = slot_for(key);
    if (slot.is_free()) {
        slot = {key};
        ++files_;
    }
    return slot.location;
}

/// The key's own, or a free one. Which that is has no bearing on the image.
SmallFiles::Slot& SmallFiles::slot_for(const Key& key) {
    for (size_t probe = 0;; ++probe) {
        Slot& slot = slots_[(key[0] + probe) & (slots_.size() - 1)];
        if (slot.is_free() || slot.key == key) {
            return slot;
        }
    }
}

void SmallFiles::make_room() {
    if (slots_.size() == max_slots) {
        std::fill(slots_.begin(), slots_.end(), Slot{});
        files_ = 0;
        return;
    }
    std::vector<Slot> old(2 * slots_.size());
    old.swap(slots_);
    for (const Slot& slot : old) {
        if (!slot.is_free()) {
            slot_for(slot.key) = slot;
        }
    }
}

}  // namespace brolga::parallax
