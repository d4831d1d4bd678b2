#include "runtime/builder/containerfile.hpp"

#include <catch2/catch.hpp>
#include <random>

#include "base/error.hpp"
#include "runtime/builder/instructions.hpp"

using namespace brolga;
using namespace brolga::runtime;
using Catch::Contains;

namespace {

using Words = std::vector<std::string>;

Words images(const std::string& text, const BuildParameters& parameters = {}) {
    Words found;
    for (const ImageMention& mention : find_images(text, "Containerfile", parameters)) {
        found.push_back(mention.image);
    }
    return found;
}

std::string replaced(const std::string& text) {
    const auto mentions = find_images(text, "Containerfile", {});
    return replace_images(text, mentions, Words(mentions.size(), "X"));
}

}  // namespace

TEST_CASE("Images are found in FROM, COPY --from and RUN --mount, and stages are not images") {
    const std::string text = R"(# FROM comment
from ./tools.sqsh as tools
FROM node AS node
FROM scratch AS empty
FROM --platform=linux/arm64 nvcr.io#nvidia/cuda:12
COPY --chown=1 --from=node /a /a
COPY --from=0 /b /b
COPY --from=busybox /c /c
RUN --mount=type=bind,from=data:1,target=/d --mount=from=empty,target=/e ls --from=nothing
)";
    CHECK(images(text) ==
          Words{"./tools.sqsh", "node", "nvcr.io#nvidia/cuda:12", "busybox", "data:1"});
    const auto mentions = find_images(text, "Containerfile", {});
    CHECK(mentions[2].platform == "linux/arm64");
    CHECK(mentions[2].line == 5);
    CHECK(mentions[3].platform.empty());
    CHECK_THAT(replaced(text), Contains("FROM X AS node\n") && Contains("\nFROM X\n") &&
                                   Contains("--from=node /a") && Contains("--from=X /c") &&
                                   Contains("bind,from=X,target=/d "));
}

TEST_CASE("Only the images of the stages that the target needs are wanted") {
    const std::string text =
        "ARG KIND=cpu\nFROM cuda AS gpu\nFROM debian AS cpu\nFROM $KIND AS app\nFROM app";
    CHECK(images(text) == Words{"debian"});
    CHECK(images(text, {.arguments = {{"KIND", "gpu"}}}) == Words{"cuda"});
    CHECK(images(text, {.target = "gpu"}) == Words{"cuda"});
    CHECK(images(text, {.builds_unused_stages = true}) == Words{"cuda", "debian"});
    CHECK_THROWS_WITH(images(text, {.target = "tpu"}), Contains("no stage named \"tpu\""));
}

TEST_CASE("Arguments are expanded in an image's name") {
    const std::string text = R"(ARG HOST="r.example.org" TAG
ARG BASE=${HOST}/app:${TAG:-1}${TAG:+-rc}
FROM "$BASE"
ARG HOST=other
COPY --from=$HOST/tool /a /a
FROM ${HOST}/last
COPY --from=0 /a /a
)";
    CHECK(images(text) == Words{"r.example.org/app:1", "other/tool", "r.example.org/last"});
    CHECK(images(text, {.arguments = {{"TAG", "2"}}})[0] == "r.example.org/app:2-rc");
    const Variables variables{{"EMPTY", ""}, {"A", "a"}};
    CHECK(expand_word(R"(${EMPTY-x}|${EMPTY+y}|${B-${A}z}|${B+w}|'$A'|\$A|$)", variables, '\\') ==
          "|y|az||$A|$A|$");
}

TEST_CASE("A named context takes the place of an image or a stage") {
    CHECK(images("FROM base\nCOPY --from=files / /",
                 {.contexts = {{"base", "docker-image://app:2"}, {"files", "../files"}}}) ==
          Words{"app:2"});
}

TEST_CASE("Continuations, comments and here-documents hide no image and add none") {
    CHECK(replaced("\xEF\xBB\xBF"
                   "FROM \\ \r\n# why\r\n\r\n  ubu\\\r\nntu AS a\r\n") ==
          "\xEF\xBB\xBF"
          "FROM \\ \r\n# why\r\n\r\n  X AS a\r\n");
    const std::string last = "\nCOPY --from=b / /";
    for (const char* between :
         {"RUN python -c '\\\nfrom x import y'", "RUN python <<EOF\nfrom x import y\nEOF",
          "COPY <<-'A' <<B /\nB\n\tA\nFROM x\nB", "RUN echo $((1 <<2))", "RUN echo it's"}) {
        CHECK(images(std::string("FROM a\n") + between + last) == Words{"a", "b"});
    }
    CHECK(images("# escape=`\nFROM `\n a\nWORKDIR c:\\" + last) == Words{"a", "b"});
}

TEST_CASE("An image that cannot be named is an error with its line") {
    CHECK_THROWS_WITH(images("ARG BASE\nFROM $BASE"),
                      "Containerfile:2: the image \"$BASE\" is empty");
    CHECK_THROWS_WITH(images("ARG A=${B%.*}\n\nFROM x:$A"), Contains("Containerfile:3: "));
    CHECK_THROWS_WITH(images("RUN true"), Contains("no FROM"));
    CHECK(images("ARG UNUSED=${B%.*}\nFROM x") == Words{"x"});
}

TEST_CASE("Whatever a Containerfile holds, its mentions lie within it, in order") {
    const Words pieces{"\nFROM ",
                       "\nARG A=",
                       "\nCOPY --from=",
                       "\nRUN --mount=",
                       "from=",
                       " AS ",
                       "a",
                       "0",
                       ",",
                       "$A",
                       "${A:-",
                       "}",
                       "\\\n",
                       "\"",
                       "<<a",
                       "\n",
                       " ",
                       "#"};
    std::mt19937 random(7);
    int found = 0;
    for (int round = 0; round < 3000; ++round) {
        std::string text = "FROM a";
        for (auto count = random() % 24; count > 0; --count) {
            text += pieces[random() % pieces.size()];
        }
        INFO(text);
        try {
            size_t end = 0;
            for (const ImageMention& mention :
                 find_images(text, "Containerfile", {.builds_unused_stages = true})) {
                REQUIRE((mention.offset >= end && mention.size > 0));
                end = mention.offset + mention.size;
                ++found;
            }
            REQUIRE(end <= text.size());
        } catch (const Error& error) {
            REQUIRE_THAT(error.what(), Contains("Containerfile:"));
        }
    }
    CHECK(found > 3000);
}
