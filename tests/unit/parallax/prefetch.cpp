#include <fcntl.h>
#include <sys/mman.h>

#include <random>

#include "base/atomic_file.hpp"
#include "base/text.hpp"
#include "base/wire.hpp"
#include "parallax/common/file_io.hpp"
#include "parallax/prefetch/prefetcher.hpp"
#include "parallax/squashfs/thin.hpp"
#include "tests/unit/parallax/convert/fixture.hpp"

using namespace brolga;
using namespace brolga::parallax;
using namespace brolga::parallax::prefetch;
using convert_test::noise;

namespace {

constexpr uint64_t chunks_per_mebibyte = (1 << 20) / chunk_size;

const std::string& image() {
    static const std::string bytes = noise((3 << 20) + 1000, 1);
    return bytes;
}

Source source() {
    return {
        .key = std::string(32, 'k'),
        .files = {{.fingerprint = 1, .size = image().size()}},
        .read = [](uint64_t at, std::span<char> out) { image().copy(out.data(), out.size(), at); },
        .expect = [](uint64_t, uint64_t) {}};
}

Record chunks(uint64_t first, uint64_t end) {
    Record record;
    while (first < end) {
        record.add_chunk(first++);
    }
    return record;
}

Record mebibytes(uint64_t first, uint64_t end) {
    return chunks(first * chunks_per_mebibyte, end * chunks_per_mebibyte);
}

/// Does to this process's larger anonymous mappings what the kernel does when memory is short.
void reclaim(size_t size) {
    for (const std::string& line : split(read_file("/proc/self/maps", 1 << 20), '\n')) {
        const auto range = split(split(line, ' ').at(0), '-');
        const auto start = parse_number<uintptr_t>(range.at(0), 16).value_or(0);
        const uintptr_t length = parse_number<uintptr_t>(range.at(1), 16).value_or(0) - start;
        if (line.find(" rw-p 00000000 00:00 0") != std::string::npos && length >= size &&
            length < 64 * size) {
            // NOLINTNEXTLINE(performance-no-int-to-ptr)
            madvise(reinterpret_cast<void*>(start), length, MADV_PAGEOUT);
        }
    }
}

}  // namespace

TEST_CASE("a record keeps its order and chunks, and any damage empties it") {
    std::mt19937 dice(1);
    for (int round = 0; round < 200; ++round) {
        Record record;
        for (int count = 0; count < 20; ++count) {
            record.add_chunk(dice() % (image().size() / chunk_size + 1));
        }
        std::string bytes = record.encode(source());
        REQUIRE(Record::decode(bytes, source()).regions() == record.regions());
        const Record filled = record.coalesced();
        for (uint64_t chunk = 0; chunk < 4 * chunks_per_mebibyte; ++chunk) {
            REQUIRE((!record.find(chunk) || filled.find(chunk) == record.find(chunk)));
        }
        bytes[dice() % bytes.size()] ^= static_cast<char>(1 + dice() % 127);
        REQUIRE(Record::decode(bytes, source()).empty());
    }
}

TEST_CASE("an empty region does not make a record know a file") {
    const Source both{.files = {{1, 1 << 20}, {2, 100'000, true}}};
    const std::array<uint32_t, 6> regions{1, 0, 1, 2, 0, 0};
    const std::string body(reinterpret_cast<const char*>(regions.data()), sizeof regions);
    const std::string bytes = wire::pack({"brolga-reads-1", std::to_string(checksum(body)), body});
    CHECK(Record::decode(bytes, both).regions().size() == 2);
}

TEST_CASE("a record follows an image's files, and takes in bytecode that is newer") {
    const std::string bytes = mebibytes(1, 3).encode(source());
    Source other = source();
    other.files[0].fingerprint = 2;
    CHECK(Record::decode(bytes, other).empty());

    other.files.push_back(source().files[0]);
    other.files.push_back({.fingerprint = 3, .size = 100'000, .is_all_needed = true});
    const Record moved = Record::decode(bytes, other);
    const auto first_of = [](uint64_t file) { return (file << file_number_shift) / chunk_size; };
    CHECK(moved.find(first_of(1) + chunks_per_mebibyte) == 0);
    CHECK(moved.find(first_of(2) + 3));
    CHECK(moved.size() == (2 << 20) + 4 * chunk_size);
}

TEST_CASE("a record changes only for a start that has read something new") {
    const Record old = mebibytes(0, 20);
    CHECK_FALSE(revise({}, mebibytes(0, 3), true));
    CHECK_FALSE(revise(old, mebibytes(0, 5), true));
    CHECK(revise(old, mebibytes(5, 22), true).value_or(Record()).size() == 22 << 20);
    CHECK(revise(old, mebibytes(18, 24), true).value_or(Record()).size() == 6 << 20);
    CHECK(revise(old, mebibytes(18, 24), false).value_or(Record()).size() == 24 << 20);
}

TEST_CASE("no damage to a parcel yields other bytes than the image's") {
    Record record = chunks(3, 5);
    record.add_chunk(image().size() / chunk_size);
    const std::string whole = pack_parcel({0, 2, 0}, record, source());
    CHECK_FALSE(unpack_parcel(whole, std::string(32, 'x')));
    std::mt19937 dice(2);
    for (int round = 0; round < 500; ++round) {
        std::string bytes = whole;
        if (round % 5 == 1) {
            bytes.resize(dice() % bytes.size());
        } else if (round > 0) {
            bytes[dice() % (round % 2 == 0 ? 120 : bytes.size())] ^= 1;
        }
        const Parcel parcel = unpack_parcel(bytes, source().key).value_or(Parcel());
        size_t intact = 0;
        for (size_t at = 0; const ParcelChunk& chunk : parcel.chunks) {
            const std::string_view part = parcel.bytes.substr(at, chunk.size);
            if (is_intact(chunk, part)) {
                REQUIRE(part == image().substr(chunk.number * chunk_size, chunk_size));
                ++intact;
            }
            at += chunk.size;
        }
        REQUIRE((intact == 3) == (round == 0));
    }
}

TEST_CASE("a receiver gives what has come, and not what is settled or the kernel has taken back") {
    const uint64_t memory = GENERATE(uint64_t{16} << 20, UINT64_MAX);
    const TemporaryDirectory inbox;
    const Record record = mebibytes(0, 3);
    write_file(inbox.path() + "/0", pack_parcel({0, 2, 3}, record, source()), 0600);
    Receiver receiver(inbox.path(), source().key, record, 2, memory);
    std::string out(100'000, '\0');
    REQUIRE(receiver.read(1'000'000, out));
    CHECK(out == image().substr(1'000'000, out.size()));
    CHECK_FALSE(receiver.read(2 << 20, out));

    reclaim(2 << 20);
#ifdef __x86_64__  // Other builds are tested under an emulator, which ignores the advice.
    CHECK(receiver.read(1'000'000, out) == (memory == UINT64_MAX));
#endif
}

TEST_CASE("a receiver takes the last parcel, however long after the job has used up the others") {
    const TemporaryDirectory inbox;
    const Record record = mebibytes(0, 3);
    write_file(inbox.path() + "/0", pack_parcel({0, 2, 0}, record, source()), 0600);
    Receiver receiver(inbox.path(), source().key, record, 1000, UINT64_MAX);
    receiver.note_used_up();
    std::this_thread::sleep_for(std::chrono::milliseconds(6500));
    write_file(inbox.path() + "/1", pack_parcel({2, 3, 2}, record, source()), 0600);
    std::string out(1000, '\0');
    CHECK(receiver.read(2 << 20, out));
}
