#include "runtime/submit/options.hpp"

#include <sched.h>

#include <catch2/catch.hpp>

using namespace brolga;
using namespace brolga::runtime;

namespace {

Request applied(const std::vector<std::string>& options, Request inherited = {}) {
    const edf::Context context{{{"HOME", "/home/u"}, {"KEPT", "host"}}, "/"};
    return apply_options(std::move(inherited), options, context, {});
}

}  // namespace

TEST_CASE("of two options that disagree, the last wins") {
    CHECK(applied({"no-container-remap-root", "container-remap-root"}).remap_root);
    CHECK(applied({"container-remap-root", "no-container-remap-root"}).own_ids);
    CHECK_FALSE(applied({"container-writable", "container-readonly"}).environment.writable.value);
    const auto mounts =
        applied({"container-mount-home", "no-container-mount-home"}).environment.mounts;
    REQUIRE(mounts.size() == 1);
    CHECK(mounts[0].kind == edf::Mount::Kind::umount);
}

TEST_CASE("lists are split at commas, and a variable that is not set is passed over") {
    const edf::Environment environment =
        applied({"container-mounts=/a:/x,/b:/y:ro", "container-env=KEPT,ABSENT"}).environment;
    REQUIRE(environment.mounts.size() == 2);
    CHECK(environment.mounts[1].has_flag("ro"));
    CHECK(environment.mounts[1].origin.to_string() == "--container-mounts");
    REQUIRE(environment.env.size() == 1);
    CHECK(environment.env.at("KEPT").value == "host");
}

TEST_CASE("another image ends the job's name and digest, and another mount does not") {
    const Request job{.digest = "sha256:0", .name = "kept"};
    CHECK(applied({"container-mounts=/a:/a"}, job).name == "kept");
    CHECK(applied({"container-mounts=/a:/a"}, job).digest == "sha256:0");
    CHECK(applied({"container-image=other"}, job).name.empty());
    CHECK(applied({"container-image=other"}, job).digest.empty());
}

TEST_CASE("a name loses Pyxis's flag, and is checked") {
    CHECK(applied({"container-name=train:exec"}).name == "train");
    CHECK(applied({"container-name=train:"}).name_flag == NameFlag::automatic);
    CHECK_THROWS_WITH(applied({"container-name=a/b"}), Catch::Contains("cannot name a container"));
    CHECK_THROWS_WITH(applied({"container-name=a:new"}), Catch::Contains("is not a flag"));
}

TEST_CASE("a name's flag and the namespaces travel, and a plain request has neither") {
    const Request sent = applied({"container-name=a b:create", "container-unshare=uts,net"});
    const Request received = decode_request(encode(sent));
    CHECK(received.name == "a b");
    CHECK(received.name_flag == NameFlag::create);
    CHECK(received.unshared == (CLONE_NEWNET | CLONE_NEWUTS));
    CHECK_THAT(encode(applied({"container-name=a:auto"})), Catch::StartsWith("1 name=a {"));
    CHECK_THROWS_WITH(decode_request("1 unshare=pid {}"), Catch::Contains("unknown namespace"));
}

TEST_CASE("a relative path in the container starts at its root") {
    const auto target = [](const std::string& mount) {
        return apply_options({}, {"container-mounts=" + mount}, {{}, "/work/run"}, {})
            .environment.mounts.at(0)
            .target;
    };
    CHECK(target("./data") == "/data");
    CHECK(target("/a:./b/:ro") == "/b");
    CHECK(target(".") == "/work/run");
    CHECK(target("../data") == "/work/data");
    CHECK_THROWS_WITH(target("/a:./b/../../c"), Catch::Contains("outside the container"));
    CHECK(applied({"container-workdir=../"}).environment.workdir->value == "/");
    CHECK(applied({"container-workdir=usr/bin"}).environment.workdir->value == "/usr/bin");
}

TEST_CASE("only a tmpfs takes a tmpfs's options, and no list may be empty") {
    CHECK_NOTHROW(applied({"container-mounts=tmpfs:/t:size=50%+huge=within_size+nr_inodes=1k"}));
    CHECK_THROWS_WITH(applied({"container-mounts=/a:/t:size=1G"}), Catch::Contains("only for"));
    CHECK_THROWS_WITH(applied({"container-mounts=tmpfs:/t:size=big"}), Catch::Contains("wrong"));
    CHECK_THROWS_WITH(applied({"container-mounts="}), "--container-mounts is empty");
}

TEST_CASE("an option for a container is refused where there is none") {
    const std::vector<std::string> options{"container-workdir=/w"};
    CHECK_THROWS_WITH(refuse_orphan_options(applied(options), options),
                      "--container-workdir needs an image");
    CHECK_NOTHROW(refuse_orphan_options(applied(options, {.name = "kept"}), options));
}
