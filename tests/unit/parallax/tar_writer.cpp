#include "parallax/layers/tar_writer.hpp"

#include <catch2/catch.hpp>
#include <random>

#include "parallax/common/errors.hpp"
#include "parallax/layers/tar.hpp"

using namespace brolga::parallax;

namespace {

struct Letters : Content {
    void read(char* buffer, size_t size) override { std::fill_n(buffer, size, 'a'); }
};

TarReader reader_of(const std::string& archive) {
    return TarReader(
        [rest = std::string_view(archive)]() mutable { return std::exchange(rest, {}); });
}

}  // namespace

TEST_CASE("a written archive reads back the same, whatever the lengths of its names") {
    std::mt19937 random(1);
    std::string archive;
    TarWriter writer([&](std::string_view data) { archive += data; });
    std::vector<Header> written;
    // Past the header's own field, and past each length at which a PAX record gains a digit.
    for (size_t length = 1; length < 1100; ++length) {
        const Kind kind = std::array{Kind::file, Kind::symlink, Kind::hard_link}[random() % 3];
        Header& header =
            written.emplace_back(Header{.kind = kind, .path = std::string(length, 'p')});
        header.link.assign(kind == Kind::file ? 0 : 1 + random() % 200, 'l');
        header.size = kind == Kind::file ? random() % 3 * 256 : 0;
        header.mtime = static_cast<int64_t>(random());
        header.mode = random() % 010000;
        header.xattrs = {{"user.a", std::string(length % 120 + 1, static_cast<char>(random()))}};
        Letters content;
        writer.add(header, content);
    }
    writer.finish();

    TarReader reader = reader_of(archive);
    Header read;
    for (const Header& header : written) {
        REQUIRE(reader.next(read));
        REQUIRE(std::tie(read.kind, read.path, read.link, read.size, read.mtime, read.mode) ==
                std::tie(header.kind, header.path, header.link, header.size, header.mtime,
                         header.mode));
        REQUIRE(read.xattrs == header.xattrs);
        std::string data(read.size, '\0');
        reader.read(data.data(), data.size());
        REQUIRE(data == std::string(header.size, 'a'));
    }
    CHECK(!reader.next(read));
}

TEST_CASE("a file of 8 GiB or more has its size in a PAX record") {
    std::string start;
    TarWriter writer([&](std::string_view data) {
        if ((start += data).size() > 4096) {
            throw BadInput("enough");
        }
    });
    Letters content;
    CHECK_THROWS_WITH(writer.add({.path = "large", .size = uint64_t{1} << 33}, content), "enough");
    Header read;
    REQUIRE(reader_of(start).next(read));
    CHECK(read.size == uint64_t{1} << 33);
}
