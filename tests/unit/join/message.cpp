#include "join/message.hpp"

#include <catch2/catch.hpp>
#include <random>
#include <set>

#include "join/protocol.hpp"
#include "join/ticket.hpp"

using namespace brolga;

namespace {

struct Inner {
    int number = 0;
    std::set<std::string> names;
    bool operator==(const Inner&) const = default;
};
BROLGA_MESSAGE(Inner, number, names);

struct Outer {
    std::string text;
    uint64_t large = 0;
    bool flag = false;
    std::optional<std::string> maybe;
    Variables table;
    std::vector<Inner> inners;
    bool operator==(const Outer&) const = default;
};
BROLGA_MESSAGE(Outer, text, large, flag, maybe, table, inners);

std::string random_bytes(std::mt19937_64& random) {
    std::string bytes(random() % 4, ' ');
    std::generate(bytes.begin(), bytes.end(), [&] { return "\0=a\xff"[random() % 4]; });
    return bytes;
}

Outer random_message(std::mt19937_64& random) {
    Outer outer{random_bytes(random), random(), random() % 2 == 0};
    if (random() % 2 == 0) {
        outer.maybe = random_bytes(random);
    }
    while (random() % 3 != 0) {
        outer.table[random_bytes(random)] = random_bytes(random);
        outer.inners.push_back({static_cast<int>(random()), {random_bytes(random)}});
    }
    return outer;
}

}  // namespace

TEST_CASE("a message arrives with every field as it was") {
    std::mt19937_64 random(1);
    for (int round = 0; round < 500; ++round) {
        const Outer sent = random_message(random);
        REQUIRE(join::decode<Outer>(join::encode(sent)) == sent);
    }
}

TEST_CASE("a message that is cut short is refused") {
    std::mt19937_64 random(2);
    for (int round = 0; round < 500; ++round) {
        const std::string bytes = join::to_bytes(random_message(random));
        REQUIRE_THROWS_AS(join::from_bytes<Outer>(bytes.substr(0, random() % bytes.size())),
                          join::OtherRelease);
    }
}

TEST_CASE("a message with other fields is another release's") {
    wire::Words words = join::encode(join::Ticket{.pid = 7});
    SECTION("a renamed field") {
        words[0].replace(words[0].find("pid"), 3, "fd");
    }
    SECTION("an added field") {
        words.emplace_back("1");
    }
    // It must not turn into 0, which would mean the host.
    SECTION("no number") {
        words[1] = "seven";
    }
    CHECK_THROWS_AS(join::decode<join::Ticket>(words), join::OtherRelease);
}

TEST_CASE("a failure takes the place of any message, with its hint") {
    const wire::Words words = join::failure(Error("no image", "pull it"));
    CHECK(words == wire::Words{"failure", "no image", "pull it"});
    CHECK_THROWS_WITH((join::decode_any<std::variant<Inner, Outer>>(words)), "no image");
}

TEST_CASE("a variant gets the message that was sent") {
    using Either = std::variant<Inner, join::Saved, Outer>;
    CHECK(std::get<Inner>(join::decode_any<Either>(join::encode(Inner{5}))).number == 5);
    CHECK(join::decode_any<Either>(join::encode(join::Saved{})).index() == 1);
}

TEST_CASE("each task fills in its own placeholders") {
    const join::Ticket ticket{.changes = {.set = {{"CACHE", "/c/" + join::placeholder("RANK")}}},
                              .placeholders = {"RANK"}};
    const auto received = join::decode<join::Ticket>(join::encode(ticket));
    CHECK(join::changes_for(received, {{"RANK", "3"}}).set.at("CACHE") == "/c/3");
}
