#include <algorithm>
#include <set>

#include "base/text.hpp"
#include "tests/unit/parallax/convert/model.hpp"

namespace brolga::parallax::convert_test {

TEST_CASE("whiteouts remove older files only", "[convert]") {
    const Members base{file("d/x/deep", "old"), file("d/y", "old"), file("e", "old")};
    CHECK(flatten({base, {file("d/.wh.x"), file(".wh.e"), file("none/.wh.such")}}) ==
          Listing{{"d", "/"}, {"d/y", "old"}});
    CHECK(flatten({base, {file("e", "new"), file(".wh.e"), file(".wh.d"), file("d/.wh.x")}}) ==
          Listing{{"e", "new"}});
    CHECK(flatten({base, {file("d/z", "new"), file("d/.wh..wh..opq"), file("d/.wh..wh.aufs")}}) ==
          Listing{{"d", "/"}, {"d/z", "new"}, {"e", "old"}});
    CHECK(flatten({base, {file("z", "new"), file(".wh..wh..opq")}}) == Listing{{"z", "new"}});
}

TEST_CASE("a file and a directory replace each other", "[convert]") {
    CHECK(flatten({{file("a/b", "1")}, {file("a", "2")}}) == Listing{{"a", "2"}});
    CHECK(flatten({{file("a/b", "1")}, {file("a", "2")}, {directory("a")}}) == Listing{{"a", "/"}});
    CHECK(flatten({{file("a/b", "1")}, {file(".wh.a")}, {file("a/c", "3")}}) ==
          Listing{{"a", "/"}, {"a/c", "3"}});
    CHECK(flatten({{file("a", "1"), file("a", "2")}}) == Listing{{"a", "2"}});
    CHECK(flatten({{file("null", "1")}, {{'3', "null"}, hard_link("too", "null"), {'6', "p"}}}) ==
          Listing{{"p", "|"}});
}

TEST_CASE("attributes come from the newest entry, and the owner can read", "[convert]") {
    const Contents image =
        Converted(request_of({{directory("kept", 01777), directory("changed", 0700)},
                              {file("kept/x"),
                               directory("changed/", 0750),
                               file("implied/x"),
                               directory("./", 0751),
                               directory("shut", 0),
                               {'0', "shadow", "", 0},
                               {'0', "tool", "", 04011, 77}}}))
            .contents();
    CHECK(image.mode("kept") == 01777);
    CHECK(image.mode("changed") == 0750);
    CHECK(image.mode("implied") == 0755);
    CHECK(image.mode("") == 0751);
    CHECK(image.mode("shut") == 0500);
    CHECK(image.mode("shadow") == 0400);
    CHECK(image.mode("tool") == 04511);
    CHECK(image.headers.at("tool").mtime == 77);
}

TEST_CASE("paths follow symbolic links inside the image, and markers do not", "[convert]") {
    const Members base{file("usr/lib/a", "a"), soft_link("lib", "/usr/../usr/lib")};
    const Listing followed = flatten({base, {file("lib/b", "b")}});
    CHECK(followed.at("usr/lib/b") == "b");
    CHECK(followed.at("lib") == "-> /usr/../usr/lib");
    CHECK(
        flatten({base, {directory("lib"), file("lib/.wh..wh..opq"), file("lib/b", "b")}}) ==
        Listing{{"lib", "/"}, {"lib/b", "b"}, {"usr", "/"}, {"usr/lib", "/"}, {"usr/lib/a", "a"}});
}

TEST_CASE("hard links keep the file that they were made to", "[convert]") {
    SECTION("Kaniko's absolute names") {
        const Contents image = Converted(request_of({{directory("/"), file("usr/bin/a", "a"),
                                                      hard_link("usr/bin/b", "/usr/bin/a")}}))
                                   .contents();
        CHECK(image.listing.at("usr/bin/b") == "a");
        CHECK(image.inodes.at("usr/bin/a") == image.inodes.at("usr/bin/b"));
    }
    SECTION("the target is replaced, so its layer is read again") {
        const Converted image(
            request_of({{file("bin/git", "old"), hard_link("libexec/git", "bin/git")},
                        {soft_link("bin/git", "/libexec/git")}}));
        CHECK(image.contents().listing.at("libexec/git") == "old");
        CHECK(image.result.layers_opened == 3);
    }
    SECTION("the target is in an older layer, and is removed") {
        const Converted image(
            request_of({{file("a", "old")}, {file(".wh.a"), hard_link("b", "a")}}));
        CHECK(image.contents().listing == Listing{{"b", "old"}});
        CHECK(image.result.layers_opened == 2);
    }
    SECTION("the target is in AUFS's own directory") {
        CHECK(flatten({{file(".wh..wh.plnk/1.2", "x"), hard_link("a", ".wh..wh.plnk/1.2")}}) ==
              Listing{{"a", "x"}});
    }
}

TEST_CASE("a repeated layer is opened once, and empty ones change nothing", "[convert]") {
    const Members a{file("run.sh", "A")};
    ConvertRequest request = request_of({a, {file(".wh.run.sh"), file("b")}, a, {}});
    request.layers.push_back(layer_of("", ""));
    CHECK(layers_to_open(request) == std::vector<size_t>{4, 3, 2, 1});
    const Converted image(request);
    CHECK(image.contents().listing == Listing{{"b", ""}, {"run.sh", "A"}});
    CHECK(image.result.layers_opened == 4);
    CHECK(flatten({}).empty());
}

TEST_CASE("gzip, zstd and plain layers mix in any order", "[convert]") {
    const std::string big = noise(1'300'000, 1, 16);
    const std::vector<std::string> archives{tar({file("a", big), file("b", "1")}),
                                            tar({file("b", "2"), file("c", "2")}),
                                            tar({file(".wh.c"), file("d", big + "3")})};
    std::array<int, 3> order{0, 1, 2};
    std::set<std::string> outputs;
    do {
        ConvertRequest request;
        for (size_t index = 0; index < 3; ++index) {
            const std::string& archive = archives[index];
            const int kind = order[index];
            request.layers.push_back(layer_of(kind == 0   ? gzip(archive)
                                              : kind == 1 ? zstd(archive)
                                                          : archive,
                                              archive));
        }
        const Converted image(request);
        CHECK((image.contents().listing == Listing{{"a", big}, {"b", "2"}, {"d", big + "3"}}));
        outputs.insert(image.bytes());
    } while (std::next_permutation(order.begin(), order.end()));
    CHECK(outputs.size() == 1);
}

TEST_CASE("eStargz's own files are dropped only from an eStargz layer", "[convert]") {
    ConvertRequest request = request_of(
        {{file(".prefetch.landmark", "x"), file("a", "a"), file("stargz.index.json", "{}")}});
    CHECK(Converted(request).contents().listing.size() == 3);
    request.layers[0].estargz = true;
    CHECK(Converted(request).contents().listing == Listing{{"a", "a"}});
}

TEST_CASE("only harmless user attributes are kept", "[convert]") {
    const std::string binary("\0\n=\xff", 4);
    Members members{{'x', "pax",
                     pax_record("SCHILY.xattr.user.colour", binary) +
                         pax_record("SCHILY.xattr.user.overlay.opaque", "y") +
                         pax_record("SCHILY.xattr.trusted.overlay.opaque", "y") +
                         pax_record("SCHILY.xattr.system.posix_acl_access", "x") +
                         pax_record("SCHILY.xattr.security.capability", "x")},
                    directory("d")};
    // 512 sets in all, the number at which libsquashfs overruns an array.
    for (int index = 1; index < 512; ++index) {
        members.push_back({'x', "pax", pax_record("SCHILY.xattr.user.n", std::to_string(index))});
        members.push_back(file(std::to_string(index)));
    }
    members.back().text = "has data too";
    members.rbegin()[1].text += pax_record("SCHILY.xattr.user.random", noise(30'000, 1));
    const Contents image = Converted(request_of({members})).contents();
    CHECK(image.headers.at("d").xattrs == Xattrs{{"user.colour", binary}});
    CHECK(image.headers.at("511").xattrs ==
          Xattrs{{"user.n", "511"}, {"user.random", noise(30'000, 1)}});
}

TEST_CASE("hidden, repeated and zero data take no space", "[convert]") {
    const std::string data = noise(1 << 20, 2);
    Members base{file("a", data), file("copy", data), file("hidden", noise(1 << 20, 3)),
                 file("zeros", std::string(1 << 20, '\0'))};
    for (int index = 0; index < 100; ++index) {
        base.push_back(file(fmt::format("small{}", index), noise(4000, 4)));
    }
    const Converted image(request_of({base, {file(".wh.hidden")}}));
    CHECK(image.result.image_bytes < data.size() + 20'000);
    CHECK(image.result.content_bytes == 3 * data.size() + 400'000);
    CHECK((image.contents().listing.at("copy") == data));
}

TEST_CASE("every setting gives the same bytes on any threads, and unsquashfs agrees", "[convert]") {
    const std::string text =
        noise(700'000, 5, 8) + std::string(2'200'000, '\0') + noise(300'000, 6);
    const Members members{file("big", text), file("d/small", "small"), file("again", text)};
    ConvertRequest request = request_of({members});
    request.settings = GENERATE(
        ConvertSettings{}, ConvertSettings{.level = 3, .block_size = 1 << 20},
        ConvertSettings{.compress_data = false}, ConvertSettings{.compressor = Compressor::lz4},
        ConvertSettings{.compressor = Compressor::gzip, .block_size = 4096},
        ConvertSettings{.compressor = Compressor::xz, .block_size = 8192});
    request.settings.threads = 1;
    const Converted image(request);
    request.settings.threads = 7;
    CHECK((Converted(request).bytes() == image.bytes()));
    CHECK((image.result.image_bytes > 1'000'000) == !request.settings.compress_data);
    CHECK((output_of({"unsquashfs", "-cat", image.path, "big", "d/small", "again"}) ==
           text + "small" + text));
}

TEST_CASE("a rebuild opens only what its relative cannot supply", "[convert]") {
    const Members lower{file("big", noise(50'000, 7)), file("gone", noise(50'000, 8)),
                        file("twin", noise(50'000, 7)), file("small", "s")};
    const Members upper{file(".wh.gone"), file("new", "n")};
    const Converted base(request_of({lower}));
    ConvertRequest request = request_of({lower, upper});
    const Converted fresh(request);
    request.relative = base.as_relative();
    size_t expected_opens = 2;

    SECTION("from a sound base") {
        CHECK(layers_to_open(request) == std::vector<size_t>{1});
        CHECK(Converted(request).result.image_bytes == fresh.result.image_bytes);
        expected_opens = 1;
    }
    SECTION("from a base with a flipped bit") {
        std::string bytes = base.bytes();
        bytes[20'000] ^= 1;
        write_file(base.path, bytes);
    }
    SECTION("from a base that is cut short") {
        write_file(base.path, base.bytes().substr(0, 20'000));
    }
    SECTION("from a base that has gone") {
        unlink(base.path.c_str());
        CHECK(layers_to_open(request).size() == 2);
    }
    SECTION("from another image's file") {
        write_file(base.path, Converted(request_of({{file("x", noise(200'000, 9))}})).bytes());
    }
    SECTION("from a damaged index") {
        std::string& index = request.relative.value().index;
        index[index.size() / 2] ^= 1;
        CHECK(layers_to_open(request).size() == 2);
    }
    SECTION("with other settings") {
        request.settings.block_size = 8192;
    }
    const Converted rebuilt(request);
    CHECK(rebuilt.result.layers_opened == expected_opens);
    CHECK((rebuilt.contents().listing == fresh.contents().listing));

    // Taking the upper layer away again uncovers a file whose data this base does not have.
    request.layers.pop_back();
    request.relative = rebuilt.as_relative();
    const Converted uncovered(request);
    CHECK(uncovered.result.layers_opened == 1);
    CHECK((uncovered.contents().listing.at("gone") == noise(50'000, 8)));
}

TEST_CASE("a rebuild copies between filesystems", "[convert]") {
    ConvertRequest request = request_of({{file("big", noise(600'000, 7))}});
    const Converted base(request);
    request.relative = base.as_relative();
    const Fd in_memory = make_memory_file();
    CHECK(convert(request, in_memory.get()).layers_opened == 0);
    CHECK((read_all(in_memory.get(), SIZE_MAX, "the copy") == base.bytes()));
}

TEST_CASE("random stacks match a replay, fresh and rebuilt from one another", "[convert]") {
    for (unsigned seed = 0; seed < 120; ++seed) {
        INFO("seed " << seed);
        Model model(seed);
        std::vector<Members> layers;
        std::vector<Model> expected;
        std::unique_ptr<Converted> previous;
        const auto rebuild = [&] {
            ConvertRequest request = request_of(layers);
            if (previous) {
                request.relative = previous->as_relative();
            }
            previous = std::make_unique<Converted>(request);
            expected.at(layers.size() - 1).check(previous->contents());
        };
        for (unsigned count = 2 + seed % 5; count > 0; --count) {
            layers.push_back(model.add_random_layer());
            expected.push_back(model);
            if (count % 2 == 1) {
                rebuild();
            }
        }
        model.check(Converted(request_of(layers)).contents());
        layers.resize(layers.size() / 2);
        rebuild();
    }
}

}  // namespace brolga::parallax::convert_test
