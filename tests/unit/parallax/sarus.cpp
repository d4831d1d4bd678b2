#include <catch2/catch.hpp>
#include <random>

#include "base/error.hpp"
#include "parallax/common/sha256.hpp"
#include "parallax/sarus/image_index.hpp"

using namespace brolga::parallax;
using Catch::Contains;

namespace {

const std::string id(64, 'a');
const std::string layer(64, 'b');
const std::string digest = "sha256:" + std::string(64, 'c');
const std::string image_index = R"([{"id":")" + id + R"(","digest":")" + digest +
                                R"(","names":["docker.io/library/app:latest","app","Not a name"],)"
                                R"("names-history":["localhost/old:1"],"layer":")" +
                                layer + R"(","big-data-digests":{"manifest":")" + digest +
                                R"("}}])";

}  // namespace

TEST_CASE("a Parallax store's index gives each image's names, digest and layer") {
    const auto entries = sarus::parse_image_index(image_index, "images.json");
    REQUIRE(entries.size() == 1);
    CHECK(std::tie(entries[0].id, entries[0].top_layer, entries[0].digest) ==
          std::tie(id, layer, digest));
    CHECK(entries[0].has_name(parse_reference("app:latest")));
    CHECK(entries[0].has_name(parse_reference("docker.io/app")));
    CHECK(!entries[0].has_name(parse_reference("localhost/old:1")));
    CHECK(sarus::parse_image_index("null", "images.json").empty());
    CHECK_THROWS_WITH(sarus::parse_image_index(R"([{"id":"../x"}])", "images.json"),
                      Contains(R"("images.json", image 1: its "id")"));
    CHECK_THROWS_WITH(sarus::parse_image_index(std::string(100000, '['), "images.json"),
                      Contains("nested"));
}

TEST_CASE("a mutated Parallax document is refused by name, or yields only safe file names") {
    const std::string manifest = R"({"schemaVersion":0,"config":{"digest":")" + digest + R"("}})";
    REQUIRE(sarus::config_digest_in(manifest, "manifest") == digest);
    const std::vector<std::string> pieces{"\"", "{", "}",  "[",   "]",  ",",       ":", "null",
                                          "7",  "",  "{}", "../", "[]", "\\u0000", "f", "\xff"};
    std::mt19937 random(1);
    int accepted = 0;
    int refused = 0;
    for (int round = 0; round < 4000; ++round) {
        const bool is_index = round % 4 != 0;
        std::string text = is_index ? image_index : manifest;
        const size_t start = random() % text.size();
        // Often a whole string, so that values of the wrong type arise too.
        const size_t length =
            text[start] == '"' ? text.find('"', start + 1) - start + 1 : random() % 3;
        text.replace(start, length, pieces[random() % pieces.size()]);
        INFO(text);
        try {
            if (is_index) {
                for (const sarus::IndexEntry& entry : sarus::parse_image_index(text, "the.json")) {
                    REQUIRE((is_sha256_digest("sha256:" + entry.id) &&
                             is_sha256_digest("sha256:" + entry.top_layer) &&
                             is_sha256_digest(entry.digest)));
                    REQUIRE(entry.starts_with(digest_hex(entry.digest)));
                }
            } else {
                const std::string named = sarus::config_digest_in(text, "the.json");
                REQUIRE(is_sha256_digest(named));
            }
            ++accepted;
        } catch (const brolga::Error& error) {
            REQUIRE_THAT(error.what(), Contains("the.json"));
            ++refused;
        }
    }
    CHECK(std::min(accepted, refused) > 400);
}
