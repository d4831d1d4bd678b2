#include <catch2/catch.hpp>

#include <random>

#include "base/atomic_file.hpp"
#include "base/error.hpp"
#include "parallax/fuse/bytecode_file.hpp"
#include "runtime/bytecode/pyc.hpp"

using namespace brolga;
using namespace brolga::runtime;
using namespace std::string_literals;

namespace {

const PythonSource source{"VALUE = 'one'\n", 7};

std::string by_timestamp(const std::string& magic) {
    return magic + "\r\n\0\0\0\0\7\0\0\0\16\0\0\0"s + "code";
}

}  // namespace

TEST_CASE("only the names that CPython gives to bytecode are taken") {
    CHECK(parse_pyc_name("a.b.cpython-313.opt-2.pyc")->source == "a.b.py");
    CHECK(parse_pyc_name("a.cpython-37.pyc")->minor_version == 7);
    for (const char* name : {"a.cpython-36.pyc", "a.pypy39.pyc", "a.cpython-311-pytest-8.0.0.pyc",
                             "a.cpython-311.opt-typeguard4.pyc", "a.cpython-311.pyc.140213",
                             "a.cpython-3", "a.f-3.py311.nbi", ""}) {
        CHECK_FALSE(parse_pyc_name(name));
    }
}

TEST_CASE("bytecode gets the hash that importlib.util.source_hash gives in its release") {
    const auto [minor, magic, hash] = GENERATE(table<unsigned, std::string, std::string>(
        {{8, "\x55\x0d"s, "\x4f\xff\x00\x17\xa6\x3b\xfb\xbf"s},
         {11, "\xa7\x0d"s, "\xd2\xeb\x15\x32\x9f\xab\x43\xdf"s},
         {14, "\x2b\x0e"s, "\x94\x4e\x79\x7e\x27\x04\xc8\xe5"s}}));
    std::string pyc = by_timestamp(magic);
    const PycName name{"one.py", minor};
    CHECK_FALSE(bind_to_source(pyc, name, {source.text, 8}));
    REQUIRE(bind_to_source(pyc, name, source));
    CHECK(pyc == magic + "\r\n\3\0\0\0"s + hash + "code");
    CHECK(bind_to_source(pyc, name, {source.text, 8}));
    CHECK_FALSE(bind_to_source(pyc, name, {"VALUE = 'two'\n", 7}));
}

TEST_CASE("a recorded source is found among any other bytes") {
    std::mt19937 random(1);
    for (int round = 0; round < 500; ++round) {
        const auto noise = [&](size_t size) {
            std::string text(size, '\0');
            std::generate(text.begin(), text.end(), [&] { return "/a3\0\5"[random() % 5]; });
            return text;
        };
        const std::string path = "/" + noise(random() % 400) + "/one.py";
        const auto size = static_cast<uint32_t>(path.size());
        const std::string length(reinterpret_cast<const char*>(&size), size < 256 ? 1 : 4);
        const std::string pyc = noise(16 + random() % 9).append(length).append(path) + noise(9);
        const auto found = recorded_sources(pyc, {"one.py", 11});
        REQUIRE(std::count(found.begin(), found.end(), path) == 1);
    }
}

TEST_CASE("whichever byte of a bytecode file is damaged, no module is given wrongly") {
    using namespace parallax::fuse;
    const TemporaryDirectory store;
    const std::string path = bytecode_path(store.path() + "/cache", "/image.sqsh");
    const std::string key(32, 'k');
    const std::map<PycPlace, std::string> modules{{{1, true, "a.pyc"}, "first"},
                                                  {{2, false, "b.pyc"}, std::string(999, 'x')}};
    for (const auto& [place, pyc] : modules) {
        BytecodeWriter writer(path, key);
        CHECK_THROWS_AS(BytecodeWriter(path, key), Error);
        writer.add(place, 0, 0, pyc);
        REQUIRE(writer.publish() == 1);
    }
    const auto usable_modules = [&](const std::string& bytes) {
        write_file(path, bytes);
        const auto file = BytecodeFile::open(path);
        size_t count = 0;
        for (const auto& [place, record] : file.image_key == key ? file.index : PycIndex()) {
            const auto pyc = record.unpack(bytes.substr(record.frame_start, record.frame_size));
            REQUIRE(pyc.value_or(modules.at(place)) == modules.at(place));
            count += pyc ? 1 : 0;
        }
        return count;
    };
    const std::string whole = read_file(path, 1 << 20);
    REQUIRE(usable_modules(whole) == 2);
    for (size_t position = 0; position < whole.size(); ++position) {
        std::string damaged = whole;
        damaged[position] ^= 1;
        REQUIRE(usable_modules(damaged) < 2);
        REQUIRE(usable_modules(whole.substr(0, position)) == 0);
    }
}
