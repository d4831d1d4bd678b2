#include <catch2/catch.hpp>
#include <random>

#include "parallax/push/blob.hpp"
#include "parallax/push/destination.hpp"

using namespace brolga;
using namespace brolga::parallax;
using Catch::Contains;

TEST_CASE("a destination's path ends at its first colon") {
    const Destination layout = parse_destination("oci:out/a:V1");
    CHECK(layout.kind == SourceName::Kind::oci_directory);
    CHECK(layout.path == "out/a");
    CHECK(layout.name == "V1");
    CHECK(parse_destination("oci-archive:/a.tar").name.empty());
    CHECK(parse_destination("oci-archive:a.tar:team/app:1").name == "team/app:1");
    CHECK(parse_destination("docker-archive:a.tar:app").name == "app:latest");
    CHECK(parse_destination("docker://ghcr.io/team/app").reference.str() ==
          "ghcr.io/team/app:latest");
    CHECK_THROWS_WITH(parse_destination("docker-archive:a.tar:App"), Contains("lower case"));
}

TEST_CASE("any destination is refused, or is a file or a registry that was spelt out") {
    const std::vector<std::string> parts{
        "oci:", "oci-archive:", "docker-archive:", "docker://", "a", "a.b", "/", ":", "@", "#",
        "."};
    std::mt19937 random(2);
    int accepted = 0;
    for (int round = 0; round < 3000; ++round) {
        std::string text;
        for (size_t count = random() % 6; count > 0; --count) {
            text += parts[random() % parts.size()];
        }
        try {
            const Destination parsed = parse_destination(text);
            const bool is_remote = parsed.kind == SourceName::Kind::registry;
            const std::string& place = is_remote ? parsed.reference.host : parsed.path;
            INFO(text);
            REQUIRE(!place.empty());
            REQUIRE_THAT(text, Contains(place));
            ++accepted;
        } catch (const Error&) {
            continue;
        }
    }
    CHECK(accepted > 100);
}

TEST_CASE("a blob can be read from anywhere, and is opened again only to go far back") {
    std::string text(24 << 20, '\0');
    for (size_t at = 0; at < text.size(); at += 997) {
        text[at] = static_cast<char>(at % 251);
    }
    Blob blob = blob_of_text(text);
    int opened = 0;
    blob.open = [&, open = blob.open] {
        ++opened;
        return open();
    };
    BlobReader reader(blob);
    const auto has_right_bytes = [&](size_t offset) {
        std::string part(1'500'000, '\0');
        reader.read_at(offset, part.data(), part.size());
        return part == text.substr(offset, part.size());
    };
    CHECK(has_right_bytes(text.size() - 1'500'000));
    CHECK(has_right_bytes(text.size() - (16 << 20)));
    CHECK(opened == 1);
    CHECK(has_right_bytes(7));
    CHECK(has_right_bytes(text.size() - 1'500'000));
    CHECK(opened == 2);
}

TEST_CASE("the end of a blob that is not what it should be is never given") {
    Blob blob = blob_of_text("right");
    const auto read = [&] { BlobReader(blob).copy_to([](std::string_view) { FAIL("given"); }); };
    blob.open = blob_of_text("wrong").open;
    CHECK_THROWS_WITH(read(), Contains("does not match its digest"));
    blob.open = blob_of_text("righ").open;
    blob.is_from_origin = true;
    CHECK_THROWS_AS(read(), OriginLost);
}
