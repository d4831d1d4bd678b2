#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "parallax/common/errors.hpp"
#include "parallax/common/progress.hpp"
#include "parallax/common/sha256.hpp"
#include "parallax/layers/layer.hpp"
#include "parallax/layers/tar_writer.hpp"
#include "parallax/oci/manifest.hpp"
#include "parallax/oci/reference.hpp"

namespace brolga::parallax {

/// A layer or document that can be sent.
struct Blob {
    Descriptor descriptor;
    /// At most one of its streams is open at a time.
    std::function<std::unique_ptr<ByteStream>()> open;
    /// It is read from where the image came from, which may no longer have it.
    bool is_from_origin = false;
    /// Repositories that have had it.
    std::vector<Reference> repositories;
};

Blob blob_of_text(const std::string& text, const std::string& media_type = {});
/// Keeps what `write` gives its sink in a nameless file in `directory`, compressed with gzip. The
/// same bytes always give the same blob.
Blob gzip_layer(const std::function<void(const ChunkSink&)>& write, const std::string& directory);

/// A blob `is_from_origin`, and cannot be read.
class OriginLost : public Error {
public:
    using Error::Error;
};

/// Reads a blob, shows the progress, and throws instead of giving the end of one that does not
/// match its digest. It remembers enough to go back by a chunk without opening the blob again.
class BlobReader final : public Content {
public:
    explicit BlobReader(const Blob& blob);

    void read_at(uint64_t offset, char* buffer, size_t size);
    /// Goes on from the last read.
    void read(char* buffer, size_t size) override { read_at(position_, buffer, size); }
    void copy_to(const ChunkSink& sink);

private:
    void read_block();

    const Blob& blob_;
    Progress progress_;
    std::unique_ptr<ByteStream> stream_;
    Sha256 hash_;
    std::deque<std::string> blocks_;
    /// The number of the first of them in the blob.
    uint64_t first_block_ = 0;
    uint64_t position_ = 0;
};

}  // namespace brolga::parallax
