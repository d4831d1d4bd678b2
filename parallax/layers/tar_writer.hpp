#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "parallax/layers/entry.hpp"

namespace brolga::parallax {

using ChunkSink = std::function<void(std::string_view)>;

/// Writes a PAX archive whose bytes depend on nothing but what is added. Everything is root's.
class TarWriter {
public:
    explicit TarWriter(ChunkSink sink) : sink_(std::move(sink)) {}

    /// A file, directory, link or FIFO, with a normalised path. Only a file reads `content`.
    void add(const Header& header, Content& content);
    void finish();

private:
    void pad(uint64_t size);

    ChunkSink sink_;
    std::string buffer_ = std::string(1 << 20, '\0');
};

}  // namespace brolga::parallax
