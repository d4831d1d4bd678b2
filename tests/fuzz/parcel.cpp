// A file of a broadcast, from its label on, behind a right key and checksum.
#include "parallax/prefetch/parcel.hpp"

#include "parallax/common/file_io.hpp"
#include "tests/fuzz/fuzz.hpp"

void brolga::fuzz::try_input(std::string_view input) {
    using namespace parallax::prefetch;
    const std::string key(32, 'k');
    const auto count = number_at<uint32_t>(input, sizeof(ParcelLabel));
    const size_t listed = sizeof(ParcelLabel) + sizeof count + count * sizeof(ParcelChunk);
    const std::string file =
        key + bytes_of(parallax::checksum(input.substr(0, listed))) + std::string(input);
    const auto parcel = unpack_parcel(file, key);
    if (!parcel) {
        return;
    }
    std::string_view rest = parcel->bytes;
    for (const ParcelChunk& chunk : parcel->chunks) {
        require(chunk.size <= std::min<size_t>(chunk_size, rest.size()), "a chunk is in the file");
        is_intact(chunk, rest.substr(0, chunk.size));
        rest.remove_prefix(chunk.size);
    }
    require(rest.empty(), "every byte belongs to a chunk");
}
