#pragma once

#include <cstdint>
#include <string>
#include <string_view>

// The encoding of the files beside an image: a checksum of the rest, then zstd frames. In those,
// numbers are LEB128, and a text is its length and its bytes. Neither straddles two frames.
namespace brolga::parallax {

class Encoder {
public:
    void number(uint64_t value);
    /// Of at most some megabytes.
    void text(std::string_view value);
    void end_frame();
    std::string finish();

private:
    std::string pending_;
    std::string frames_;
};

/// Damage is `BadInput`.
class Decoder {
public:
    explicit Decoder(std::string_view encoded);

    uint64_t number(uint64_t most = INT64_MAX);
    /// Valid until the next call.
    std::string_view text();

private:
    void next_frame();

    std::string_view frames_;
    std::string frame_;
    std::string_view unread_;
};

}  // namespace brolga::parallax
