#include <catch2/catch.hpp>
#include <filesystem>
#include <random>

#include "base/atomic_file.hpp"
#include "base/error.hpp"
#include "base/text.hpp"
#include "hooks/actions/actions.hpp"
#include "hooks/keeper/setup.hpp"
#include "hooks/oci/hook_log.hpp"
#include "hooks/selection/selector.hpp"

using namespace brolga;
using namespace brolga::hooks;
using Catch::Contains;

namespace {

struct Site {
    TemporaryDirectory directory;

    void add(const std::string& name, const std::string& text) const {
        std::filesystem::create_directories(directory.path() + "/features.d");
        write_file(directory.path() + "/features.d/" + name + ".toml", text);
    }

    PodmanSetup set_up(const Annotations& annotations) const {
        return set_up_hooks({.site_directory = directory.path(),
                             .state_directory = directory.path(),
                             .annotations = annotations});
    }
};

Variables step(unsigned long job, unsigned long number, int node) {
    return {{"SLURM_JOB_ID", std::to_string(job)},   {"SLURM_STEP_ID", std::to_string(number)},
            {"SLURM_NODEID", std::to_string(node)},  {"SLURM_STEP_NODELIST", "nid[007-009],gpu1"},
            {"SLURM_STEP_NUM_NODES", "4"},           {"SLURM_STEP_NUM_TASKS", "7"},
            {"SLURM_STEP_TASKS_PER_NODE", "2(x3),1"}};
}

}  // namespace

TEST_CASE("every shipped feature is sound, and is found under each of its names") {
    Catalogue catalogue = Catalogue::of_site("/nonexistent");
    RootFs host("/");
    const Annotations none;
    REQUIRE(catalogue.all().size() > 10);
    for (const Feature* feature : catalogue.all()) {
        CHECK(!feature->summary.empty());
        CHECK_NOTHROW(Selector(catalogue, host, none).lack(*feature));
        for (const std::string& key : feature->annotations_for("enabled")) {
            CHECK(contains(catalogue.candidates({{key, "true"}}), feature));
        }
    }
}

TEST_CASE("a site's file overrides a shipped one key by key") {
    const Site site;
    site.add("cxi", "search = ['/site']");
    site.add("aws_ofi_nccl", "[env_with.cxi]\nNCCL_CROSS_NIC = '2'");
    Catalogue catalogue = Catalogue::of_site(site.directory.path());
    const Recipe& recipe = catalogue.find("cxi")->recipe;
    CHECK(recipe.search == Names{"/site"});
    CHECK(recipe.libraries == std::vector<Names>{{"libfabric.so.1"}});
    const Variables& tuning = catalogue.find("aws_ofi_nccl")->env_with.at("cxi");
    CHECK(tuning.at("NCCL_CROSS_NIC") == "2");
    CHECK(tuning.at("NCCL_NET_GDR_LEVEL") == "PHB");
}

TEST_CASE("a launch gets a hook only if a feature is on, and no needless poststop stage") {
    const Site site;
    site.add("broken", "not TOML");  // Nor is anything parsed that the launch does not name.
    CHECK(site.set_up({}).hooks_directory.empty());
    CHECK(site.set_up({{"org.example.note", "x"}}).hooks_directory.empty());
    CHECK(site.set_up({{"pytorch.enabled", "true"}, {"com.hooks.pytorch.enabled", "false"}})
              .hooks_directory.empty());
    const PodmanSetup setup = site.set_up({{"pytorch.enabled", "true"}});
    CHECK(RootFs(setup.hooks_directory).list("/") == Names{"brolga.json"});
    CHECK_THROWS_WITH(site.set_up({{"broken.enabled", "true"}}), Contains("broken.toml:1"));
}

TEST_CASE("slips in annotations are refused") {
    const Site site;
    CHECK_THROWS_WITH(site.set_up({{"pytorch.enabled", "yes"}}), Contains("is \"yes\""));
    CHECK_THROWS_WITH(site.set_up({{"com.hooks.pytroch.enabled", "true"}}), Contains("pytroch"));
    CHECK_THROWS_WITH(site.set_up({{"ssh.prot", "22"}}), Contains("ssh.prot"));
}

TEST_CASE("a site's own hook answers for an annotation only through its condition or its command") {
    const TemporaryDirectory hooks;
    Catalogue catalogue = Catalogue::of_site("/nonexistent");
    const auto check = [&](const std::string& definition) {
        write_file(hooks.path() + "/own.json", definition);
        check_annotations(catalogue, {{"stage.enabled", "true"}}, {hooks.path()});
    };
    CHECK_NOTHROW(check(R"({"hook": {"path": "/opt/stage-in"}, "when": {"always": true}})"));
    CHECK_NOTHROW(check(R"({"hook": {"path": "/h"}, "when": {"annotations": {"^stage": "."}}})"));
    CHECK_THROWS_WITH(check(R"({"hook": {"path": "/h"}, "stages": ["prestart"]})"),
                      Contains("knows the annotation"));
    CHECK_THROWS_WITH(check("stage"), Contains("knows the annotation"));
}

TEST_CASE("features that need each other do not loop") {
    const Site site;
    site.add("hen", "needs = ['egg']");
    site.add("egg", "needs = ['hen']");
    CHECK(!site.set_up({{"hen.enabled", "true"}}).hooks_directory.empty());
}

TEST_CASE("a faulty feature file is refused with its place") {
    Feature feature;
    CHECK_THROWS_WITH(read_feature(feature, "\nsearch = ['lib']", "f"),
                      Contains("f:2: \"search\""));
    CHECK_THROWS_WITH(read_feature(feature, "libraries = [[]]", "f"), Contains("not empty"));
    CHECK_THROWS_WITH(read_feature(feature, "[variants.a]\nneeds = []", "f"), Contains("unknown"));
    CHECK_THROWS_WITH(read_feature(feature, "\n" + joined(Names(100000, "a"), ".") + " = 1", "f"),
                      Contains("f:2: a key is nested beyond"));

    const Names keys{"search", "libraries", "env", "variants", "variants.a.mounts", "options",
                     "action", "netstack",  "x",   "env.A",    "variants.a",        "env_with.b"};
    const Names values{"1",          "'/a'", "true",      "[]",  "['/a']",
                       "[['a', 1]]", "{}",   "{a = 'b'}", "['']"};
    std::mt19937 random(3);
    int accepted = 0;
    for (int round = 0; round < 2000; ++round) {
        const std::string text =
            keys[random() % keys.size()] + "=" + values[random() % values.size()];
        try {
            Feature fresh;
            read_feature(fresh, text, "f");
            ++accepted;
        } catch (const Error& error) {
            REQUIRE_THAT(error.what(), Catch::StartsWith("f:1: "));
        }
    }
    CHECK(accepted > 100);
}

TEST_CASE("PyTorch's variables follow Slurm's lists") {
    const PortRange usual{32768, 60999};
    CHECK(pytorch_variables(step(1, 0, 2), usual).at("LOCAL_WORLD_SIZE") == "2");
    const Variables last = pytorch_variables(step(1, 0, 3), usual);
    CHECK(last.at("LOCAL_WORLD_SIZE") == "1");
    CHECK(last.at("MASTER_ADDR") == "nid007");
    CHECK(last.at("WORLD_SIZE") == "7");
    CHECK(last.at("PET_NODE_RANK") == "3");
    CHECK(pytorch_variables({{"SLURM_STEP_NODELIST", "r[1,3]n[04-05]x,b"}}, usual)
              .at("MASTER_ADDR") == "r1n04x");
    CHECK(pytorch_variables({{"SLURM_JOB_ID", "1"}}, usual).empty());
}

TEST_CASE("a step's defaults follow its own variables, and yield to the user's") {
    const PlannedContainer planned{.site_directory = "/nonexistent",
                                   .annotations = {{"pytorch.enabled", "true"}},
                                   .user_variables = {"WORLD_SIZE"}};
    Variables task = step(1, 0, 2);
    task.insert({{"SLURM_PROCID", "5"}, {"MASTER_ADDR", "mine"}});
    admit_later_step({.site_directory = "/nonexistent"}, {}).add_to(task);
    CHECK(!task.contains("RANK"));
    admit_later_step(planned, {}).add_to(task);
    CHECK(task.at("RANK") == "5");
    CHECK(task.at("MASTER_ADDR") == "mine");
    CHECK(task.at("PET_MASTER_ADDR") == "mine");
    CHECK(!task.contains("WORLD_SIZE"));
}

TEST_CASE("what the hook reports keeps its kind, whatever its text looks like") {
    const TemporaryDirectory state;
    CHECK_NOTHROW(relay_hook_log(state.path()));
    clear_hook_log(state.path());
    tell_user(state.path(), {Report::Kind::note, "a test's note\nerror: not one"});
    CHECK_NOTHROW(relay_hook_log(state.path()));
    clear_hook_log(state.path());
    tell_user(state.path(), Error("two\nwarning: lines", "a hint"));
    try {
        relay_hook_log(state.path());
        FAIL("the error was lost");
    } catch (const ErrorList& list) {
        CHECK(describe(list) == "error: two\nwarning: lines\nhint: a hint\n");
    }
}

TEST_CASE("the rendezvous port is the same on all nodes, new in each step, and not ephemeral") {
    std::mt19937 random(4);
    for (const PortRange& range : {PortRange{32768, 60999}, {10000, 65535}, {1024, 65000}}) {
        const auto port = [&](unsigned long job, unsigned long number, int node) {
            return std::stoi(pytorch_variables(step(job, number, node), range).at("MASTER_PORT"));
        };
        for (int round = 0; round < 300; ++round) {
            const unsigned long job = random() % 67'000'000;
            const int first = port(job, 0, 0);
            REQUIRE(first == port(job, 0, 3));
            REQUIRE(first != port(job, 1 + random() % 500, 0));
            REQUIRE(first != port(job + 1, 0, 0));
            REQUIRE((first >= 1024 && first <= 65535));
            REQUIRE((first < range.first || first > range.second));
        }
    }
}
