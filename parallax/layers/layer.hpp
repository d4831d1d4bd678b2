#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>

namespace brolga::parallax {

/// A blob's bytes, from its start. It is read on one of the converter's own threads.
class ByteStream {
public:
    virtual ~ByteStream() = default;
    /// Waits for some bytes and gives their number; 0 only at the end. What it throws, `convert`
    /// throws unchanged.
    virtual size_t read(char* buffer, size_t size) = 0;
    /// Called from another thread when the conversion gives up: a `read` that waits, now or later,
    /// must return or throw soon.
    virtual void interrupt() noexcept {}
};

/// `size` bytes of a file from `offset`, or all the rest.
std::unique_ptr<ByteStream> open_file_stream(const std::string& path, uint64_t offset = 0,
                                             std::optional<uint64_t> size = {});

/// A tar archive, plain or compressed with gzip or zstd; its first bytes tell which.
struct Layer {
    /// "sha256:..." of the blob as it is served. Empty where the source has none.
    std::string digest;
    /// The blob's length; 0 if unknown.
    uint64_t size = 0;
    /// "sha256:..." of the uncompressed tar. Without one, the layer is never reused.
    std::string diff_id;
    /// Drops eStargz's own files from the root.
    bool estargz = false;
    /// Called on the thread that called `convert`, perhaps while other layers are being read. It
    /// may be called a second time, for data that only proved necessary later.
    std::function<std::unique_ptr<ByteStream>()> open;
};

}  // namespace brolga::parallax
