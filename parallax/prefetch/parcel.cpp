#include "parallax/prefetch/parcel.hpp"

#include <algorithm>
#include <cstring>

#include "parallax/common/file_io.hpp"

namespace brolga::parallax::prefetch {

namespace {

/// The list of chunks follows, and then their bytes.
struct Header {
    std::array<char, 32> key{};
    /// Of the rest of the header, and the list.
    uint32_t checksum = 0;
    ParcelLabel label;
    uint32_t count = 0;
};

constexpr size_t checked_from = offsetof(Header, label);

}  // namespace

std::string pack_parcel(const ParcelLabel& label, const Record& record, const Source& source) {
    std::vector<Extent> extents;
    std::vector<ParcelChunk> chunks;
    size_t size = 0;
    for (size_t place = label.first; place < label.end; ++place) {
        for (const Extent& extent : extents_of(record.regions().at(place), source)) {
            source.expect(extent.address, extent.size);
            extents.push_back(extent);
            size += extent.size;
            for (uint64_t done = 0; done < extent.size; done += chunk_size) {
                chunks.push_back({(extent.address + done) / chunk_size,
                                  static_cast<uint32_t>(std::min(chunk_size, extent.size - done))});
            }
        }
    }
    const size_t start = sizeof(Header) + chunks.size() * sizeof(ParcelChunk);
    std::string bytes(start + size, '\0');
    for (size_t at = start; const Extent& extent : extents) {
        source.read(extent.address, {&bytes[at], extent.size});
        at += extent.size;
    }
    for (size_t at = start, listed = sizeof(Header); ParcelChunk chunk : chunks) {
        chunk.checksum = checksum({&bytes[at], chunk.size});
        std::memcpy(&bytes[listed], &chunk, sizeof chunk);
        at += chunk.size;
        listed += sizeof chunk;
    }
    Header header{.label = label, .count = static_cast<uint32_t>(chunks.size())};
    source.key.copy(header.key.data(), header.key.size());
    std::memcpy(bytes.data(), &header, sizeof header);
    header.checksum = checksum({&bytes[checked_from], start - checked_from});
    std::memcpy(bytes.data(), &header, sizeof header);
    return bytes;
}

std::optional<Parcel> unpack_parcel(std::string_view bytes, const std::string& key) {
    Header header;
    bytes.copy(reinterpret_cast<char*>(&header), sizeof header);
    const uint64_t start = sizeof header + uint64_t{header.count} * sizeof(ParcelChunk);
    if (bytes.size() < start || std::string_view(header.key.data(), header.key.size()) != key ||
        header.checksum != checksum(bytes.substr(checked_from, start - checked_from))) {
        return std::nullopt;
    }
    Parcel parcel{header.label, std::vector<ParcelChunk>(header.count), bytes.substr(start)};
    bytes.substr(sizeof header)
        .copy(reinterpret_cast<char*>(parcel.chunks.data()), start - sizeof header);
    uint64_t size = 0;
    for (const ParcelChunk& chunk : parcel.chunks) {
        if (chunk.size > chunk_size) {
            return std::nullopt;
        }
        size += chunk.size;
    }
    return size == parcel.bytes.size() ? std::optional(std::move(parcel)) : std::nullopt;
}

bool is_intact(const ParcelChunk& chunk, std::string_view bytes) {
    return checksum(bytes) == chunk.checksum;
}

}  // namespace brolga::parallax::prefetch
