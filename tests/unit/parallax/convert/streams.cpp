#include <sys/stat.h>

#include <fmt/core.h>
#include <filesystem>
#include <future>

#include "parallax/common/errors.hpp"
#include "parallax/common/resources.hpp"
#include "parallax/layers/decompression.hpp"
#include "parallax/layers/tar.hpp"
#include "tests/unit/parallax/convert/fixture.hpp"

namespace brolga::parallax::convert_test {

namespace {

using Catch::Contains;

ChunkSource in_pieces(const std::string& text, size_t piece) {
    return [rest = std::string_view(text), piece]() mutable {
        const std::string_view chunk = rest.substr(0, piece);
        rest.remove_prefix(chunk.size());
        return chunk;
    };
}

/// Each member's path, with its data or its target. Of a huge file, only the start.
Listing read_tar(const std::string& archive, size_t piece = 4096) {
    Listing members;
    TarReader reader(in_pieces(archive, piece));
    for (Header header; reader.next(header);) {
        std::string data(std::min<uint64_t>(header.size, 8 << 20), '\0');
        reader.read(data.data(), data.size());
        members[header.path] = data + header.link;
    }
    return members;
}

std::string decode(const std::string& blob, size_t piece) {
    const auto decoder = make_decoder(detect_encoding(blob), in_pieces(blob, piece));
    std::string all;
    std::string buffer(piece * 3, '\0');
    while (const size_t count = decoder->read(buffer.data(), buffer.size())) {
        all.append(buffer, 0, count);
    }
    return all;
}

/// The message with which a conversion fails.
std::string refusal(const ConvertRequest& request) {
    try {
        const Converted image(request);
    } catch (const Error& error) {
        return error.what();
    }
    return "accepted";
}

std::string refusal(const Members& members) {
    return refusal(request_of({members}));
}

std::string refusal(const Layer& layer, const ConvertLimits& limits = {}) {
    return refusal(ConvertRequest{.layers = {layer}, .settings = {.limits = limits}});
}

/// Gives `start`, and then `rest` over and over.
class EndlessStream final : public ByteStream {
public:
    EndlessStream(std::string start, std::string rest)
        : next_(std::move(start)), rest_(std::move(rest)) {}
    size_t read(char* buffer, size_t size) override {
        if (next_.empty()) {
            next_ = rest_;
        }
        const size_t count = next_.copy(buffer, size);
        next_.erase(0, count);
        return count;
    }

private:
    std::string next_, rest_;
};

Layer endless(const std::string& start, const std::string& rest) {
    return {.open = [=] { return std::make_unique<EndlessStream>(start, rest); }};
}

}  // namespace

TEST_CASE("GNU tar's formats are read, with long names and sparse files", "[convert]") {
    const TemporaryDirectory folder;
    const std::string deep = std::string(90, 'd') + "/" + std::string(90, 'n');
    std::filesystem::create_directory(folder.path() + "/" + std::string(90, 'd'));
    write_file(folder.path() + "/" + deep, "deep");
    std::filesystem::create_symlink(deep, folder.path() + "/link");
    // More spans than a GNU header and one extra block hold, then a hole at the end.
    std::string sparse(3 << 20, '\0');
    const Fd fd = open_file(folder.path() + "/sparse", O_WRONLY | O_CREAT);
    REQUIRE(ftruncate(fd.get(), sparse.size()) == 0);
    for (size_t offset = 70'000; offset < 2'900'000; offset += 70'000) {
        sparse.replace(offset, 4, "data");
        REQUIRE(pwrite(fd.get(), "data", 4, offset) == 4);
    }
    const auto pack = [&](std::vector<std::string> arguments) {
        arguments.insert(arguments.begin(), {"tar", "-cf-", "-C", folder.path()});
        return output_of(arguments);
    };

    CHECK(read_tar(pack({"--format=ustar", deep})) == Listing{{deep, "deep"}});
    for (const std::string format :
         {"--format=gnu", "--sparse-version=0.0", "--sparse-version=0.1", "--sparse-version=1.0"}) {
        INFO(format);
        const std::string base_format = format == "--format=gnu" ? format : "--format=posix";
        const std::string archive = pack({"-S", base_format, format, "sparse", "link", deep});
        REQUIRE(archive.size() < sparse.size());
        CHECK((read_tar(archive, 333) ==
               Listing{{"sparse", sparse}, {"link", deep}, {deep, "deep"}}));
        const Converted image(
            {.layers = {layer_of(archive, archive)}, .settings = {.block_size = 4096}});
        CHECK((image.contents().listing.at("sparse") == sparse));
    }
}

TEST_CASE("odd headers are read as Podman reads them", "[convert]") {
    std::string base256 = tar_member(file("a", "abc"));
    base256.replace(124, 12, std::string("\x80\0\0\0\0\0\0\0\0\0\0\3", 12));
    base256.replace(136, 12, 12, '\xff');
    CHECK(read_tar(sealed(base256)) == Listing{{"a", "abc"}});
    CHECK(read_tar(tar_header(directory("d"), 999) + tar({file("a", "x")})) ==
          Listing{{"d", ""}, {"a", "x"}});
    CHECK(read_tar(tar({{'g', "global", pax_record("path", "wrong")}, file("a", "x")})) ==
          Listing{{"a", "x"}});
    CHECK(read_tar(tar_member({'x', "pax", pax_record("size", "2")}) + tar_header(file("a"), 0) +
                   "xy") == Listing{{"a", "xy"}});
    CHECK(flatten({{{'\0', "old-style/"}}}) == Listing{{"old-style", "/"}});
}

TEST_CASE("an archive may end early only between members or in padding", "[convert]") {
    const std::string archive = tar({file("a", "abc")});
    for (size_t size = 0; size <= archive.size(); ++size) {
        INFO(size);
        if (size == 0 || (size >= 515 && size <= 1024) || size == 1536 || size == 2048) {
            REQUIRE(read_tar(archive.substr(0, size)).size() == (size > 0 ? 1 : 0));
        } else {
            REQUIRE_THROWS_WITH(read_tar(archive.substr(0, size)), Contains("cut short"));
        }
    }
}

TEST_CASE("random archives come back whole, and mangled ones raise only BadInput", "[convert]") {
    std::mt19937 random(1);
    size_t refused = 0;
    for (int round = 0; round < 1500; ++round) {
        Listing expected;
        std::string archive;
        std::vector<size_t> headers;
        for (size_t count = 1 + random() % 4; count > 0; --count) {
            const std::string path = std::to_string(count) + std::string(random() % 200, 'n');
            const Member member = random() % 3 == 0
                                      ? soft_link(path, std::string(1 + random() % 200, 't'))
                                      : file(path, noise(random() % 1100, round));
            expected[path] = member.text;
            headers.push_back(archive.size());
            archive += tar_member(member);
        }
        REQUIRE(read_tar(archive, 1 + random() % 700) == expected);

        // With the checksum put right, so that the damage reaches the fields behind it.
        const size_t start = headers[random() % headers.size()];
        constexpr std::array<size_t, 6> fields{100, 124, 156, 386, 482, 512};
        for (int count = 0; count < 3; ++count) {
            const size_t offset = start + fields[random() % 6] + (random() % 2) * (random() % 24);
            archive[offset % archive.size()] = "SxLK0179 =\n\x80\xff"[random() % 14];
        }
        archive.replace(start, 512, sealed(archive.substr(start, 512)));
        try {
            read_tar(archive);
        } catch (const BadInput&) {
            ++refused;
        }
    }
    CHECK(refused > 300);
}

TEST_CASE("members and frames are joined, in pieces of any size", "[convert]") {
    const std::string first = noise(3000, 1, 4), second = noise(200, 2);
    std::string named = gzip(second);
    named[3] = 4 | 8 | 16;
    named.insert(10, std::string("\2\0xxname\0comment\0", 17));
    const std::string skippable("\x50\x2a\x4d\x18\3\0\0\0abc", 11);
    const std::string both = first + second;
    const std::vector<std::string> blobs{
        gzip(first) + gzip("") + named,
        skippable + zstd(first) + skippable + zstd(second) + skippable};
    for (const std::string& blob : blobs) {
        for (const size_t piece : {1, 2, 3, 5, 7, 8, 9, 64, 1000, 100'000}) {
            INFO(piece);
            REQUIRE((decode(blob, piece) == both));
        }
    }
    for (const std::string& blob : {gzip(second), zstd(second)}) {
        for (size_t size = 4; size < blob.size(); ++size) {
            REQUIRE_THROWS_WITH(decode(blob.substr(0, size), 64), Contains("cut short"));
        }
        CHECK_THROWS_AS(decode(blob + "trailing text", 64), BadInput);
    }
}

TEST_CASE("a damaged blob is refused, with its layer and the cause", "[convert]") {
    const std::string archive = tar({file("a", noise(GENERATE(10, 1'500'000), 1))});
    const std::string blob = GENERATE(true, false) ? gzip(archive) : archive;
    Layer layer = layer_of(blob, archive);
    const auto with = [&](auto change) {
        Layer changed = layer;
        change(changed);
        return refusal(changed);
    };
    CHECK_THAT(with([](Layer& l) { l.digest = sha256_digest(""); }),
               Contains("layer 1 of 1 (sha256:e3b0c44298fc)") && Contains("digest should be"));
    CHECK_THAT(with([](Layer& l) { l.diff_id = sha256_digest(""); }),
               Contains("diff ID should be"));
    CHECK_THAT(with([](Layer& l) { l.size += 1; }), Contains("cut short"));
    CHECK_THAT(with([](Layer& l) { l.size -= 1; }), Contains("longer than"));
    CHECK_THAT(with([](Layer& l) { l.digest = "sha512:00"; }), Contains("not a SHA-256"));
    CHECK_THAT(with([&](Layer& l) { l.open = layer_of(blob.substr(0, 40), "").open; }),
               Contains("cut short, at 40"));
    // Bytes after the end of the archive count too.
    CHECK_THAT(refusal(layer_of(gzip(archive + std::string(3 << 20, 'x')), archive)),
               Contains("diff ID"));
}

TEST_CASE("what is not a layer is refused by name", "[convert]") {
    const auto of = [](const std::string& blob) { return refusal(layer_of(blob, blob)); };
    CHECK_THAT(of(noise(5000, 1)), Contains("not a tar archive"));
    CHECK_THAT(of("{\"in-toto\": true}"), Contains("not a tar archive"));
    CHECK_THAT(of(std::string("\3757zXZ\0...", 9)), Contains("xz"));
    CHECK_THAT(of(std::string("\x28\xb5\x2f\xfd\0\xa0\1\0\0", 9)), Contains("window"));
    CHECK_THAT(of(std::string(512, '\0') + tar({file("a")})), Contains("zeros"));
}

TEST_CASE("hostile names are refused", "[convert]") {
    const auto repeated = [](const std::string& text, int count) {
        std::string all;
        while (count-- > 0) {
            all += text;
        }
        return all;
    };
    CHECK_THAT(refusal({file("a/../../x")}), Contains("leads out"));
    CHECK_THAT(refusal({hard_link("a", "../etc/passwd")}), Contains("leads out"));
    CHECK_THAT(refusal({hard_link("a", "/etc/passwd")}), Contains("not a file in the image"));
    CHECK_THAT(refusal({directory("d"), hard_link("a", "d")}), Contains("not a file in the image"));
    CHECK_THAT(refusal({soft_link("a", "../.."), file("a/x")}), Contains("leads out"));
    CHECK_THAT(refusal({soft_link("a", "b"), soft_link("b", "a"), file("a/x")}),
               Contains("too many"));
    CHECK_THAT(refusal({soft_link("a", "")}), Contains("empty"));
    CHECK_THAT(refusal({soft_link(".", "/etc")}), Contains("root directory"));
    CHECK_THAT(refusal({file("d/.wh.")}), Contains("names no file"));
    CHECK_THAT(refusal({file("d/.wh...")}), Contains("names no file"));
    CHECK_THAT(refusal({file(std::string(256, 'n'))}), Contains("255 bytes"));
    CHECK_THAT(refusal({file(repeated("d/", 513))}), Contains("512 levels"));
    CHECK_THAT(refusal({soft_link("a", repeated("d/", 600)), file("a/x")}), Contains("512 levels"));
    CHECK_THAT(refusal({{'x', "pax", pax_record("path", {"a\0b", 3})}, file("a")}),
               Contains("NUL"));
    CHECK_THAT(refusal({{'x', "pax", "99 path=a\n"}, file("a")}), Contains("PAX header"));
    CHECK_THAT(refusal({{'Z', "a"}}), Contains("unknown tar type"));
    CHECK(flatten({{file(repeated("d/", 511) + std::string(255, 'n'))}}).size() == 512);
    CHECK(flatten({{file("a/../b"), soft_link("up", "../..")}}) ==
          Listing{{"b", ""}, {"up", "-> ../.."}});
}

TEST_CASE("bombs and endless layers are refused at the limits", "[convert]") {
    const std::string zeros = zstd(std::string(4 << 20, '\0'));
    const ConvertLimits small{.max_entries = 1000, .ratio_allowance = 8 << 20};
    CHECK_THAT(refusal(endless("", tar_member(file("a"))), small), Contains("limit of 1000"));
    CHECK_THAT(refusal(endless("", tar_member(file(".wh..wh.x"))), small),
               Contains("limit of 1000"));
    CHECK_THAT(refusal(endless("", tar_member({'g', "pax"}))), Contains("extended headers"));
    CHECK_THAT(refusal(endless(tar_header({'x', "pax"}, 1 << 30), "9")),
               Contains("limit of 1048576"));
    CHECK_THAT(refusal(endless("", std::string(4096, '\0')), {.max_bytes = 8 << 20}),
               Contains("expands past"));
    CHECK_THAT(refusal(layer_of(zeros + zeros + zeros, ""), small), Contains("bomb"));
    CHECK_THAT(
        refusal(endless("", tar_member(file(std::string(200, 'n')))), {.max_name_bytes = 9999}),
        Contains("names and attributes"));

    // These state their size, so the default limits refuse them before any data is read.
    const std::string huge = tar_header(file("huge"), uint64_t{60} << 30);
    Layer stated = endless(zstd(huge), zeros);
    stated.size = 10 << 20;
    CHECK_THAT(refusal(stated), Contains("bomb"));
    CHECK_THAT(
        refusal({{'x', "pax", pax_record("GNU.sparse.size", "9000000000000000000")}, file("a")}),
        Contains("exceed the limit"));

    // Directories that are only implied count as entries.
    Members deep;
    for (int index = 0; index < 200; ++index) {
        deep.push_back(file(fmt::format("{}/a/b/c/d/e/f", index)));
    }
    CHECK_THAT(refusal(layer_of(deep), small), Contains("limit of 1000"));
}

TEST_CASE("failures elsewhere stop every thread and come back unchanged", "[convert]") {
    struct Stalled : ByteStream {
        size_t read(char*, size_t) override {
            released.get_future().wait();
            throw Error("interrupted");
        }
        void interrupt() noexcept override {
            std::call_once(once, [this] { released.set_value(); });
        }
        std::promise<void> released;
        std::once_flag once;
    };
    struct Broken : ByteStream {
        size_t read(char*, size_t) override { throw Error("the connection dropped"); }
    };
    CHECK(refusal(Layer{.open = [] { return std::make_unique<Broken>(); }}) ==
          "the connection dropped");

    std::atomic<bool> cancel = false;
    const ConvertRequest stalled{.layers = {{.open = [] { return std::make_unique<Stalled>(); }}},
                                 .on_progress = [&](const ConvertProgress&) { cancel = true; },
                                 .cancel = &cancel};
    CHECK_THROWS_AS(Converted(stalled), Cancelled);

    const ConvertRequest large{.layers = {endless("", tar_member(file("a", noise(200'000, 1))))}};
    CHECK_THROWS_WITH(convert(large, open_file("/dev/full", O_RDWR).get()),
                      Contains("cannot write the image: No space left"));
    CHECK_THAT(refusal(ConvertRequest{.settings = {.block_size = 5000}}), Contains("5000 bytes"));
    CHECK_THAT(refusal(ConvertRequest{.settings = {.level = 23}}), Contains("no level 23"));
}

TEST_CASE("progress rises to the total", "[convert]") {
    ConvertRequest request = request_of({{file("a", noise(2'000'000, 1))}, {file("b")}});
    ConvertProgress last;
    request.on_progress = [&](const ConvertProgress& progress) {
        CHECK(progress.done_bytes >= last.done_bytes);
        last = progress;
    };
    const Converted image(request);
    CHECK(last.layer == 0);
    CHECK(last.layer_bytes == request.layers[0].size);
    CHECK(last.done_bytes == request.layers[0].size + request.layers[1].size);
    CHECK(last.total_bytes == last.done_bytes);
}

TEST_CASE("the tightest cgroup limit applies, in either version", "[convert]") {
    const TemporaryDirectory mount;
    for (const auto& [path, text] : Listing{{"job/cpu.max", "250000 100000\n"},
                                            {"job/memory.max", "1000\n"},
                                            {"job/step/cpu.max", "max 100000\n"},
                                            {"job/step/memory.max", "2000\n"},
                                            {"cpu,cpuacct/job/cpu.cfs_quota_us", "100000\n"},
                                            {"cpu,cpuacct/job/cpu.cfs_period_us", "100000\n"},
                                            {"memory/job/memory.limit_in_bytes", "500\n"}}) {
        const std::filesystem::path full = mount.path() + "/" + path;
        std::filesystem::create_directories(full.parent_path());
        write_file(full, text);
    }
    const CgroupLimits unified = cgroup_limits("0::/job/step\n", mount.path());
    CHECK(unified.cpus == 3);
    CHECK(unified.memory == 1000);
    const CgroupLimits old =
        cgroup_limits("4:memory:/job/step\n2:cpu,cpuacct:/job\n0::/\n", mount.path());
    CHECK(old.cpus == 1);
    CHECK(old.memory == 500);
    CHECK(cgroup_limits("0::/other\n", mount.path()).memory == UINT64_MAX);
}

}  // namespace brolga::parallax::convert_test
