#include "plugin/command_line/options.hpp"

#include <grp.h>
#include <unistd.h>

#include <catch2/catch.hpp>
#include <random>
#include <set>

#include "base/error.hpp"

using namespace brolga;
using namespace brolga::plugin;
using Catch::Contains;

namespace {

GivenOptions with_variables(GivenOptions options, const Variables& variables) {
    add_pyxis_variables(options, variables);
    return options;
}

}  // namespace

TEST_CASE("plugstack.conf's arguments become settings") {
    const Settings settings =
        parse_settings({"config=/opt/site", "option=ce", "pyxis_options=off", "guard=off",
                        "feature=brolga", "partitions=gpu,debug", "groups=physics"});
    CHECK(settings.site_directory == "/opt/site");
    CHECK(settings.option == "ce");
    CHECK(settings.pyxis_options == false);
    CHECK(!settings.guard);
    CHECK(settings.feature == "brolga");
    CHECK(settings.partitions == std::vector<std::string>{"gpu", "debug"});
    CHECK(settings.groups == std::vector<std::string>{"physics"});
    CHECK(settings.mistake.empty());
    CHECK(parse_settings({}).guard);
    CHECK(!parse_settings({}).pyxis_options.has_value());
}

TEST_CASE("a wrong argument refuses containers, and a later right one does not hide it") {
    for (const char* wrong :
         {"config=relative", "option=", "guard=no", "guard", "groups=", "x=1"}) {
        CHECK_THROWS_WITH(check_access(parse_settings({wrong, "guard=on"}), ""), Contains(wrong));
    }
}

TEST_CASE("containers are only for the site's groups and partitions") {
    const Settings partitions = parse_settings({"partitions=gpu,debug"});
    CHECK_NOTHROW(check_access(partitions, "debug"));
    CHECK_NOTHROW(check_access(partitions, ""));
    CHECK_THROWS_WITH(check_access(partitions, "deb"), Contains("partition \"deb\""));
    CHECK_THROWS_WITH(check_access(parse_settings({"groups=no-such-group"}), ""),
                      Contains("only to the groups no-such-group"));
    if (const group* own = getgrgid(getgid())) {
        CHECK_NOTHROW(check_access({.groups = {"no-such-group", own->gr_name}}, ""));
    }
}

TEST_CASE("a site that renames --environment renames its companions, and leaves Pyxis's") {
    const auto names = [](const Settings& settings, bool has_pyxis_options) {
        std::multiset<std::string> found;
        for (const Option& option : own_options()) {
            found.insert(site_name(option.name, settings, has_pyxis_options));
        }
        found.erase("");
        return found;
    };
    using Set = std::multiset<std::string>;
    CHECK(names({}, false) == Set{"edf", "environment", "environment-name", "pull"});
    CHECK(names({.option = "ce"}, false) == Set{"ce", "ce-name", "ce-pull"});
    CHECK(names({}, true).size() == own_options().size());
    CHECK(names({.option = "ce"}, true).count("no-container-remap-root") == 1);
}

TEST_CASE("the last option that names an image decides whether the host is meant") {
    CHECK(asks_for_host({"container-image=a", "edf=none", "pull=always"}));
    CHECK(!asks_for_host({"environment=none", "container-image=a"}));
    CHECK(!asks_for_host({"container-image=none"}));
    CHECK(!asks_for_host({"environment-name=none"}));
}

TEST_CASE("Pyxis's variables stand for options, and yield to those that are given") {
    const Variables variables{{"PYXIS_CONTAINER_IMAGE", "a"}, {"PYXIS_CONTAINER_MOUNTS", "/x:/y"}};
    CHECK(with_variables({}, variables) ==
          GivenOptions{"container-image=a", "container-mounts=/x:/y"});
    CHECK(with_variables({"container-image=b"}, variables) ==
          GivenOptions{"container-mounts=/x:/y", "container-image=b"});
    CHECK(with_variables({"edf=mine"}, variables) == GivenOptions{"edf=mine"});

    GivenOptions none;
    CHECK(!add_pyxis_variables(none, {{"PYXIS_CONTAINER_MOUNTS", "/x"}}));
    CHECK(none.empty());
}

TEST_CASE("Pyxis's variables for switches take its words for true and false") {
    const auto implied = [](const std::string& name, const std::string& value) {
        return with_variables({"container-name=c"}, {{"PYXIS_CONTAINER_" + name, value}})[0];
    };
    CHECK(implied("REMAP_ROOT", "Yes") == "container-remap-root=");
    CHECK(implied("REMAP_ROOT", "off") == "no-container-remap-root=");
    CHECK(implied("WRITABLE", "0") == "container-readonly=");
    CHECK(implied("READONLY", "0") == "container-writable=");
    CHECK(implied("ENTRYPOINT_LOG", "0") == "container-name=c");
    CHECK_THROWS_WITH(implied("WRITABLE", "maybe"), "PYXIS_CONTAINER_WRITABLE is \"maybe\"");
}

TEST_CASE("Enroot's variables come before Pyxis's, and are refused if they cannot be honoured") {
    const GivenOptions image{"container-image=a"};
    CHECK(with_variables(image, {{"ENROOT_REMAP_ROOT", "y"},
                                 {"PYXIS_CONTAINER_REMAP_ROOT", "0"},
                                 {"ENROOT_UNSHARE_NET", "TRUE"},
                                 {"ENROOT_RESTRICT_DEV", "no"},
                                 {"ENROOT_DATA_PATH", "/data"}}) ==
          GivenOptions{"container-remap-root=", "container-unshare=net",
                       "no-container-remap-root=", "container-image=a"});
    CHECK_THROWS_WITH(with_variables(image, {{"ENROOT_UNSHARE_PID", "y"}}),
                      Contains("ENROOT_UNSHARE_PID"));
    CHECK_THROWS_WITH(with_variables(image, {{"ENROOT_MOUNT_HOME", "0"}}), Contains("is \"0\""));
    CHECK(with_variables({"edf=a"}, {{"ENROOT_UNSHARE_PID", "y"}}) == GivenOptions{"edf=a"});
}

TEST_CASE("whatever Pyxis's variables say, they stand only for options that exist") {
    const GivenOptions names{"IMAGE",   "SAVE",       "WRITABLE",       "READONLY",   "ENV",
                             "WORKDIR", "ENTRYPOINT", "ENTRYPOINT_LOG", "MOUNT_HOME", "OTHER"};
    const GivenOptions values{"", "0", "1", "TRUE", "n"};
    std::mt19937 random(1);
    for (int round = 0; round < 200; ++round) {
        Variables variables{{"PYXIS_CONTAINER_NAME", "c"}};
        for (const std::string& name : names) {
            variables["PYXIS_CONTAINER_" + name] = values[random() % values.size()];
        }
        for (const std::string& option : with_variables({}, variables)) {
            REQUIRE(std::any_of(own_options().begin(), own_options().end(),
                                [&](const Option& own) { return has_option({option}, own.name); }));
        }
    }
}

TEST_CASE("the site's node feature is added to a constraint once") {
    CHECK(with_node_feature("constraint", "", "ce") == "ce");
    CHECK(with_node_feature("constraint", "a|b", "ce") == "a|b&ce");
    CHECK(with_node_feature("constraint", "a|b&ce", "ce") == "a|b&ce");
    CHECK(with_node_feature("constraint", "a|ce", "ce") == "a|ce&ce");
    CHECK(with_node_feature("constraint", "grace", "ce") == "grace&ce");
    CHECK_THROWS_WITH(with_node_feature("prefer", "a*2", "ce"), Contains("--prefer=a*2"));
}
