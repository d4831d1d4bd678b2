// A layer's archive.
#include "parallax/layers/tar.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>

#include "parallax/common/errors.hpp"
#include "tests/fuzz/fuzz.hpp"

namespace brolga::fuzz {

namespace {

/// Hardly any mutation would pass a header's checksum, so one that starts with "?" is filled in.
std::string with_checksums(std::string archive) {
    for (size_t start = 0; start + 512 <= archive.size(); start += 512) {
        if (archive[start + 148] == '?') {
            archive.replace(start + 148, 8, 8, ' ');
            const auto* block = reinterpret_cast<const uint8_t*>(archive.data() + start);
            archive.replace(start + 148, 6,
                            fmt::format("{:06o}", std::accumulate(block, block + 512, 0)));
        }
    }
    return archive;
}

/// All that the reader makes of an archive which arrives `chunk_size` bytes at a time.
std::string transcript(std::string_view archive, size_t chunk_size, bool skip_holes) {
    parallax::TarReader reader([&] {
        const std::string_view chunk = archive.substr(0, chunk_size);
        archive.remove_prefix(chunk.size());
        return chunk;
    });
    std::string text;
    try {
        for (parallax::Header header; reader.next(header);) {
            const std::string path = parallax::normalise_path(header.path);
            require(("/" + path + "/").find("/../") == std::string::npos, "no path climbs out");
            text += fmt::format("{} {} {} {}\n", path, header.link, header.size, header.mode);
            // A sparse file may claim any size.
            for (uint64_t left = std::min<uint64_t>(header.size, 16384); left > 0;) {
                std::string data(std::min<uint64_t>(left, 1000), '\0');
                if (!skip_holes || !reader.skip_hole(data.size())) {
                    reader.read(data.data(), data.size());
                }
                left -= data.size();
                text += data;
            }
        }
    } catch (const parallax::BadInput& fault) {
        text += fault.what();
    }
    return text;
}

}  // namespace

void try_input(std::string_view input) {
    const std::string archive = with_checksums(std::string(input));
    require(transcript(archive, archive.size(), false) == transcript(archive, 333, true),
            "neither the size of the chunks nor skipping holes changes what is read");
}

}  // namespace brolga::fuzz
