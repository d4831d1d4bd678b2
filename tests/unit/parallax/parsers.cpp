#include <catch2/catch.hpp>

#include <filesystem>
#include <functional>
#include <random>

#include "base/atomic_file.hpp"
#include "base/error.hpp"
#include "base/text.hpp"
#include "parallax/common/base64.hpp"
#include "parallax/common/quantity.hpp"
#include "parallax/common/sha256.hpp"
#include "parallax/oci/manifest.hpp"
#include "parallax/pull/sync_list.hpp"
#include "parallax/registry/credentials.hpp"
#include "parallax/registry/settings.hpp"
#include "parallax/source/archive.hpp"
#include "parallax/store/lease.hpp"
#include "parallax/store/marks.hpp"

namespace brolga::parallax {
namespace {

using Catch::Contains;
using List = std::vector<std::string>;
using namespace std::chrono_literals;

const std::string digest = "sha256:" + std::string(64, 'a');

struct Seeded {
    std::mt19937 random{4};

    std::string some_of(const List& pieces, size_t most) {
        std::string text;
        for (size_t count = random() % (most + 1); count > 0; --count) {
            text += pieces[random() % pieces.size()];
        }
        return text;
    }

    std::string mutated(std::string text) {
        for (size_t count = 1 + random() % 3; count > 0 && !text.empty(); --count) {
            text.replace(random() % text.size(), random() % 6,
                         some_of({"\"", "{", "}", "[", "]", ",", ":", "=", " ", "\n", "-1", "null",
                                  "1e99", "\\", "\xff", "/", "7"},
                                 2));
        }
        return text;
    }
};

/// True if it was accepted. Anything thrown but an Error fails the test.
bool accepted(const std::function<void()>& parse) {
    try {
        parse();
        return true;
    } catch (const Error&) {
        return false;
    }
}

std::string entry(char digit, const std::string& platform, const std::string& more = "") {
    return R"({"digest": "sha256:)" + std::string(64, digit) + R"(", "size": 1, "platform": {)" +
           platform + "}" + more + "}";
}

List endpoints(const RegistriesConf& conf, const std::string& name) {
    List names;
    for (const Endpoint& endpoint : conf.endpoints(parse_reference(name))) {
        names.push_back(endpoint.reference.str() + (endpoint.insecure ? " insecure" : ""));
    }
    return names;
}

TEST_CASE("a TOML key that would exhaust the stack is refused") {
    const std::string deep = "# a.b\n[" + joined(List(100000, "a"), ".") + "]\n";
    CHECK_THROWS_WITH(parse_sync_list(deep, "f"), Contains("f:2: a key is nested beyond"));
}

TEST_CASE("image names are read as Podman and Enroot read them") {
    const std::string here = std::filesystem::current_path();
    for (const auto& [text, meaning] : std::map<std::string, std::string>{
             {"ubuntu", "ubuntu:latest"},
             {"localhost", "localhost:latest"},
             {"example.org:5000", "example.org:5000"},
             {"localhost:5000/app", "localhost:5000/app:latest"},
             {"Registry.Example.org/team/app:V1.0", "registry.example.org/team/app:V1.0"},
             {"index.docker.io/ubuntu", "docker.io/library/ubuntu:latest"},
             {"docker://me@nvcr.io#nvidia/pytorch:24.01-py3", "nvcr.io/nvidia/pytorch:24.01-py3"},
             {"registry#team/app", "registry#team/app:latest"},
             {"[::1]:5000/a__b/c--d.e", "[::1]:5000/a__b/c--d.e:latest"},
             {"a.io/app:1@" + digest, "a.io/app@" + digest},
             {digest, digest},
             {"app.sqsh", here + "/app.sqsh"},
             {"./a#b+c", here + "/a#b+c"},
             {"a.io/app.sif:1", "a.io/app.sif:1"},
             {"oci:dir/:tag", "oci:" + here + "/dir/:tag"},
             {"podman://app", "containers-storage:app"}}) {
        CHECK(parse_source(text).str() == meaning);
    }
    CHECK(parse_reference("example.org:5000").host.empty());
    CHECK(parse_reference("team/app").host.empty());
    CHECK(parse_reference("$oauthtoken@nvcr.io#a/b").user == "$oauthtoken");
}

TEST_CASE("bad image names are refused") {
    for (const std::string& text :
         List{"", "a//b", "a/", "a/../b", "a___b", "a:", "a:-x", "a b", "#a", "a.io:x/b", "[::1/a",
              "a.io:99999/b", "a@sha256:12", "oci:", "https://a.io/b", "dockerd://a",
              "a:" + std::string(129, 't'), std::string(256, 'a'), std::string("/a\0b", 4)}) {
        CAPTURE(text);
        CHECK_THROWS_AS(parse_source(text), Error);
    }
    CHECK_THROWS_WITH(parse_source("team/App"), Contains("lower case"));
    CHECK_THROWS_WITH(parse_source("me:hunter2@a.io/b"), !Contains("hunter2"));
}

TEST_CASE("only this machine is loopback") {
    for (const char* host :
         {"localhost", "localhost:1", "127.0.0.1:5000", "127.9.9.9", "[::1]:2"}) {
        CHECK(is_loopback(host));
    }
    for (const char* host : {"localhost.example.org", "127.0.0.1.example.org", "128.0.0.1", ""}) {
        CHECK_FALSE(is_loopback(host));
    }
}

TEST_CASE_METHOD(Seeded, "a name survives printing, and has a file of its own in a store") {
    std::map<std::string, std::string> owners;
    for (int round = 0; round < 20000; ++round) {
        const std::string text =
            some_of({"a",         "b1",        "ab",    "/",          "/",
                     ":",         ".",         "..",    "#",          "@",
                     "-",         "_",         "+",     "=",          "A",
                     "localhost", "docker.io", "[::1]", "@" + digest, std::string(90, 'x'),
                     "oci:"},
                    7);
        SourceName source;
        if (!accepted([&] { source = parse_source(text); })) {
            continue;
        }
        CAPTURE(text);
        const SourceName again = parse_source(source.str());
        REQUIRE((again.str() == source.str() && again.kind == source.kind &&
                 again.reference.host == source.reference.host));
        const std::string file = Store::name_file(source.str()).substr(6);
        REQUIRE((file.size() <= 200 && file.find('/') == file.npos && file[0] != '.'));
        REQUIRE(owners.try_emplace(file, source.str()).first->second == source.str());
    }
    CHECK(owners.size() > 500);
}

TEST_CASE("an index gives each platform its best image") {
    const std::string inner =
        R"({"manifests": [)" + entry('5', R"("os": "linux", "architecture": "ppc64le")") + "]}";
    const Manifest index = parse_manifest(
        R"({"manifests": [)" +
        joined({entry('0', R"("os": "windows", "architecture": "amd64")"),
                entry('1', R"("os": "linux", "architecture": "amd64", "variant": "v3")"),
                entry('2', R"("os": "linux", "architecture": "amd64")"),
                entry('3', R"("os": "linux", "architecture": "arm64", "variant": "v8")"),
                entry('4', R"("os": "linux", "architecture": "arm", "variant": "v6")"),
                entry('6', R"("os": "linux", "architecture": "s390x")", R"(, "mediaType": "x/y")"),
                entry('7', "", R"(, "mediaType": "application/vnd.oci.image.index.v1+json")")},
               ",") +
        "]}");
    const auto images = images_of(index, [&](const std::string&) { return std::optional(inner); });
    for (const auto& [platform, digit] : std::map<std::string, char>{{"x86_64", '2'},
                                                                     {"linux/amd64/v4", '1'},
                                                                     {"aarch64", '3'},
                                                                     {"arm/v7", '4'},
                                                                     {"arm/v5", '-'},
                                                                     {"ppc64le", '5'},
                                                                     {"s390x", '-'}}) {
        const auto chosen = choose_image(images, parse_platform(platform));
        CHECK((chosen ? chosen->digest.back() : '-') == digit);
    }
    const std::string endless =
        R"({"manifests": [)" +
        entry('7', "", R"(, "mediaType": "application/vnd.oci.image.index.v1+json")") + "]}";
    CHECK_THROWS_WITH(images_of(index, [&](const std::string&) { return std::optional(endless); }),
                      Contains("limit of 32"));
}

TEST_CASE("manifests that could mislead are refused") {
    CHECK_THROWS_WITH(parse_manifest(manifest_json({.digest = "sha256:../../x"}, {})),
                      Contains("not a SHA-256 digest"));
    CHECK_THROWS_WITH(parse_manifest(manifest_json({"application/helm", digest}, {})),
                      Contains("not a container image"));
    CHECK_THROWS_WITH(parse_manifest(std::string(100000, '[')), Contains("nested"));
    const std::string image = manifest_json({.digest = digest}, {});
    CHECK_THROWS_WITH(parse_manifest(R"({"manifests": [], )" + image.substr(1)), Contains("both"));
    CHECK_THROWS_WITH(parse_manifest(R"({"mediaType": "application/vnd.oci.image.index.v1+json"})"),
                      Contains("both"));
}

TEST_CASE("registries.conf rewrites by its longest prefix") {
    RegistriesConf conf;
    conf.merge(R"([[registry]]
                  location = "a.io"
                  insecure = true
                  [[registry]]
                  prefix = "a.io/team"
                  location = "b.io/moved"
                  mirror-by-digest-only = true
                  mirror = [{location = "m.io", insecure = true}]
                  [[registry]]
                  prefix = "*.c.io"
                  mirror = [{location = "m.io/c", pull-from-mirror = "tag-only"}])",
               "registries.conf");
    CHECK(endpoints(conf, "a.io/teams/x") == List{"a.io/teams/x:latest insecure"});
    CHECK(endpoints(conf, "a.io/team/x:1") == List{"b.io/moved/x:1"});
    CHECK(endpoints(conf, "a.io/team/x@" + digest) ==
          List{"m.io/x@" + digest + " insecure", "b.io/moved/x@" + digest});
    CHECK(endpoints(conf, "eu.c.io/x") == List{"m.io/c/x:latest", "eu.c.io/x:latest"});
    CHECK(endpoints(conf, "a.io.example.org/x") == List{"a.io.example.org/x:latest"});
    CHECK(conf.candidates(parse_reference("x")).at(0).str() == "docker.io/library/x:latest");
}

TEST_CASE("challenges, addresses and netrc files") {
    const Challenge challenge = parse_challenge(
        R"(Basic realm="x", BEARER realm="https://a.io/t",scope="r:a:pull,push", service=s\)");
    CHECK(challenge.scheme == "bearer");
    CHECK(challenge.parameters == std::map<std::string, std::string>{{"realm", "https://a.io/t"},
                                                                     {"scope", "r:a:pull,push"},
                                                                     {"service", "s\\"}});
    CHECK(parse_warnings(R"(299 - "a, \"b\"", 110 cache "stale", 299 - "cut)") ==
          List{"a, \"b\"", "cut"});
    const Url base{"https", "a.io", "/v2/x?q=/"};
    CHECK(parse_url("y", base).value_or(base).str() == "https://a.io/v2/y");
    CHECK(parse_url("//B.io?z", base).value_or(base).str() == "https://b.io/?z");
    for (const char* text :
         {"file:///etc/passwd", "https://a.io@b.io/", "https://a.io\\@b", "a b"}) {
        CHECK_FALSE(parse_url(text, base));
    }
    const auto entries =
        parse_netrc("#machine x\nmachine a login \"b c\"\npassword #1\ndefault password d");
    REQUIRE(entries.size() == 2);
    CHECK(List{entries[0].machine, entries[0].login, entries[0].password, entries[1].machine} ==
          List{"a", "b c", "#1", ""});
}

TEST_CASE("sizes and lengths of time") {
    CHECK(parse_size("1.5T") == 1'500'000'000'000);
    CHECK(parse_size("2GiB") == uint64_t{2} << 30);
    CHECK(parse_duration("2w") == 14 * 24h);
    for (const char* text : {"", "-1G", "1.2.3G", "G", "1 G", "99999999999P"}) {
        CHECK_THROWS_AS(parse_size(text), UsageError);
    }
}

TEST_CASE("2,000 waiters stay under the stated rate") {
    const auto per_second = [](std::chrono::milliseconds waited, unsigned nodes) {
        return 2000 * 1000ms / polling_interval(waited, nodes);
    };
    CHECK(per_second(0s, 2000) <= 500);
    CHECK(per_second(16s, 1) <= 1000);
    CHECK(per_second(80s, 1) <= 200);
    CHECK(polling_interval(24h, 1) == 10s);
}

TEST_CASE_METHOD(Seeded, "base64 round-trips") {
    for (int round = 0; round < 500; ++round) {
        const std::string data = some_of({"a", ":", "=", "\xff", std::string(1, '\0')}, 12);
        REQUIRE(base64_decode(base64_encode(data)) == data);
    }
}

TEST_CASE_METHOD(Seeded, "damaged input gives a value or an Error, and nothing else") {
    using Parser = std::function<void(const std::string&)>;
    const Descriptor blob{.digest = digest, .size = 5};
    const std::vector<std::pair<std::string, Parser>> samples{
        {manifest_json(blob, {blob, blob}), parse_manifest},
        {R"({"manifests": [)" + entry('1', R"("os": "linux")") + "]}", parse_manifest},
        {R"({"os": "linux", "rootfs": {"diff_ids": [")" + digest + "\"]}}", summarise_config},
        {R"([{"Config": "c", "RepoTags": null, "Layers": ["l"]}])", parse_saved_images},
        {R"({"token": "t", "expires_in": 300})", parse_token},
        {R"({"errors": [{"code": "DENIED", "message": "no"}]})", error_summary},
        {R"(Bearer realm="https://a.io/\"t",service=s)", parse_challenge},
        {"machine a login \"b\" password c\n# d\ndefault login e", parse_netrc},
        {"linux/arm64/v8", parse_platform},
        {"https://a.io:1/b?c#d", [](const auto& text) { parse_url(text); }},
        {to_json(NameRecord{"a:1", digest, "b"}),
         [](const auto& text) { parse_name_record(text, ""); }},
        {to_json(ImageRecord{digest, "0123456789abcdef"}),
         [](const auto& text) { parse_image_record(text, ""); }},
        {"[[image]]\nsource = \"a\"\nnames = [\"b\"]\nplatforms = [\"arm64\"]\n",
         [](const auto& text) { parse_sync_list(text, ""); }},
        {"[[registry]]\nlocation = \"a.io\"\nmirror = [{location = \"b.io\"}]\n",
         [](const auto& text) {
             RegistriesConf conf;
             conf.merge(text, "");
             endpoints(conf, "a.io/b");
         }}};
    for (const auto& sample : samples) {
        REQUIRE_NOTHROW(sample.second(sample.first));
        for (int round = 0; round < 400; ++round) {
            const std::string text = mutated(sample.first);
            CAPTURE(text);
            REQUIRE_NOTHROW(accepted([&] { sample.second(text); }));
        }
    }
}

TEST_CASE_METHOD(Seeded, "an archive's members always lie inside it") {
    const TemporaryDirectory directory;
    const std::string path = directory.path() + "/archive";
    const auto member = [](const std::string& name, char type, const std::string& data) {
        std::string header(512, '\0');
        header.replace(0, name.size(), name);
        header.replace(124, 2, std::to_string(data.size() / 8) + std::to_string(data.size() % 8));
        header.replace(148, 9, std::string(8, ' ') + type);
        unsigned sum = 0;
        for (const unsigned char byte : header) {
            sum += byte;
        }
        std::to_chars(&header[148], &header[155], sum, 8);
        return header + data + std::string(512 - data.size(), '\0');
    };
    int found = 0;
    for (int round = 0; round < 300; ++round) {
        const std::string records = "9 path=b\n9 size=4\n";
        const std::string whole =
            member("pax", 'x', round % 5 == 0 ? records : mutated(records) + "9 size=4\n") +
            member("a", '0', "data");
        const std::string archive = whole.substr(0, round % 3 == 2 ? random() % 2048 : 2048);
        write_file(path, archive);
        std::optional<Extent> extent;
        accepted([&] { extent = FileSet(path).find("b"); });
        REQUIRE((round != 0 || (extent && extent->read(10) == "data")));
        REQUIRE((!extent || extent->offset + extent->size <= archive.size()));
        found += extent ? 1 : 0;
    }
    CHECK(found > 10);
}

TEST_CASE("a mark never names a process group") {
    const auto process_in = [](const std::string& end_of_token) {
        return parse_mark(std::string(64, 'a') + ",queued,1000,node," + std::string(28, '0') +
                          end_of_token)
            .value_or(Mark{})
            .process;
    };
    CHECK(process_in("1f") == 31);
    CHECK(process_in("-1f") == 0);
}

}  // namespace
}  // namespace brolga::parallax
