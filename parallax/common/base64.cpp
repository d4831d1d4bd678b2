#include "parallax/common/base64.hpp"

#include <openssl/evp.h>

#include "base/text.hpp"

namespace brolga::parallax {

std::string base64_encode(std::string_view data) {
    std::string text((data.size() + 2) / 3 * 4, '\0');
    EVP_EncodeBlock(reinterpret_cast<unsigned char*>(text.data()),
                    reinterpret_cast<const unsigned char*>(data.data()),
                    static_cast<int>(data.size()));
    return text;
}

std::optional<std::string> base64_decode(std::string_view text) {
    std::string padded(trim(text));
    padded.erase(padded.find_last_not_of('=') + 1);
    const size_t size = padded.size() * 3 / 4;
    padded.append((4 - padded.size() % 4) % 4, '=');
    std::string data(padded.size(), '\0');
    if (EVP_DecodeBlock(reinterpret_cast<unsigned char*>(data.data()),
                        reinterpret_cast<const unsigned char*>(padded.data()),
                        static_cast<int>(padded.size())) < 0) {
        return std::nullopt;
    }
    return data.substr(0, size);
}

}  // namespace brolga::parallax
