#include <fcntl.h>

#include <catch2/catch.hpp>
#include <csignal>
#include <filesystem>
#include <random>

#include "base/atomic_file.hpp"
#include "base/error.hpp"
#include "base/process.hpp"
#include "base/text.hpp"
#include "base/wire.hpp"

using namespace brolga;
using namespace std::chrono_literals;
namespace fs = std::filesystem;

TEST_CASE("a child gets exactly the arguments, variables and descriptors that it is given") {
    const Fd leaked(open("/dev/null", O_RDONLY));
    const Fd extra = make_memory_file("from five");
    const Output output = run(
        {.argv = {"sh", "-c", R"(printf '%s|' "$1" "$A" "$HOME"; cat - /dev/fd/5; ls /dev/fd/$2)",
                  "-", "$(date) 'x'", std::to_string(leaked.get())},
         .env = {{"A", "b\nc"}},
         .fds = {{5, extra.get()}}},
        Deadline::after(60s), "input|");
    CHECK(output.out == "$(date) 'x'|b\nc||input|from five");
    CHECK(output.status != 0);
}

TEST_CASE("a child's failure is told apart by its cause") {
    CHECK_THROWS_WITH(spawn({.argv = {"/absent"}}), Catch::Contains("No such file"));
    CHECK_THROWS_WITH(spawn({.argv = {"true"}, .prepare = [] { throw Error("refused"); }}),
                      "refused");
    CHECK_THROWS_WITH(run({.argv = {"sleep", "100"}}, Deadline::after(10ms)),
                      Catch::Contains("did not finish in time"));
    Process sleeper = spawn({.argv = {"sleep", "100"}});
    sleeper.signal(SIGTERM);
    CHECK(sleeper.wait(Deadline::after(60s)) == 128 + SIGTERM);
}

TEST_CASE("an atomic file appears whole or not at all") {
    const TemporaryDirectory directory;
    const std::string path = directory.path() + "/file";
    write_file_atomically(path, "old");
    {
        const AtomicFile abandoned(path);
        write_all(abandoned.fd(), "new", path);
    }
    CHECK(read_file(path, 10) == "old");
    CHECK(std::distance(fs::directory_iterator(directory.path()), {}) == 1);
    CHECK_THROWS_WITH(read_file(path, 2), Catch::Contains("larger than the limit"));
}

TEST_CASE("links cannot lead out of a root") {
    const TemporaryDirectory directory;
    const fs::path root = directory.path() + "/root";
    fs::create_directory(root);
    fs::create_symlink("../..", root / "up");
    fs::create_symlink(directory.path(), root / "absolute");
    const Fd fd = open_file(root, O_PATH);
    make_directories_in_root(fd.get(), "/up/made");
    CHECK(fs::is_directory(root / "made"));
    CHECK_THROWS(make_directories_in_root(fd.get(), "/absolute/made"));
    CHECK_FALSE(fs::exists(directory.path() + "/made"));
}

TEST_CASE("packed words survive, and a cut pack is refused or shorter") {
    std::mt19937 random(1);
    for (int round = 0; round < 500; ++round) {
        wire::Words words(1 + random() % 5);
        for (std::string& word : words) {
            word.resize(random() % 20);
            std::generate(word.begin(), word.end(), [&] { return static_cast<char>(random()); });
        }
        const std::string bytes = wire::pack(words);
        REQUIRE(wire::unpack(bytes) == words);
        const auto cut = wire::unpack(bytes.substr(0, random() % bytes.size()));
        REQUIRE((!cut || cut->size() < words.size()));
    }
}

TEST_CASE("text helpers") {
    CHECK(is_utf8("caf\xc3\xa9 \xf0\x9f\x90\xa6"));
    for (const char* bad : {"\xe9", "\xc0\x80", "\xed\xa0\x80", "\xf0\x9f\x90"}) {
        CHECK_FALSE(is_utf8(bad));
    }
    CHECK(is_within("/a/b", "/a"));
    CHECK(is_within("/a", "/"));
    CHECK_FALSE(is_within("/ab", "/a"));
    CHECK(closest("imgae", {"mounts", "image"}) == "image");
    CHECK_FALSE(closest("colour", {"mounts", "image"}));
    CHECK(shell_words({"a", "it's", ""}) == R"(a 'it'\''s' '')");
}
