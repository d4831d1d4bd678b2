#include <getopt.h>

#include <catch2/catch.hpp>
#include <filesystem>
#include <random>

#include "base/atomic_file.hpp"
#include "base/error.hpp"
#include "base/text.hpp"
#include "join/export_list.hpp"
#include "runtime/relay/slurm_paths.hpp"

using namespace brolga;
using namespace brolga::runtime;
namespace fs = std::filesystem;

namespace {

using Words = std::vector<std::string>;

SlurmOptions some_options() {
    return {{"output", required_argument, 'o'},   {"label", no_argument, 'l'},
            {"chdir", required_argument, 'D'},    {"kill-on-bad-exit", optional_argument, 'K'},
            {"cpu-bind", required_argument, 300}, {"wrap", required_argument, 301}};
}

std::string random_word(std::mt19937& random, std::string_view letters) {
    std::string word(1 + random() % 6, ' ');
    std::generate(word.begin(), word.end(), [&] { return letters[random() % letters.size()]; });
    return word;
}

/// A container that has the host's "/host/job" as "/job", and "/link" as a link to that.
struct Translating {
    TemporaryDirectory root;
    std::string script;
    int questions = 0;

    Translating() {
        fs::create_directories(root.path() + "/job/sub");
        fs::create_directory(root.path() + "/only-inside");
        fs::create_symlink("/job", root.path() + "/link");
    }

    std::string operator()(const std::string& line) {
        const Caller caller{root.path(), "/job", {}, {{.source = "/host/job", .target = "/job"}}};
        Command command{.argv = split(line, ' '), .directory = "/host/job"};
        const auto ask = [&](const Command&) {
            ++questions;
            return some_options();
        };
        translate_paths(command, {caller, {}, ask, [&](int) { return script; }});
        return joined(command.argv, " ");
    }
};

}  // namespace

TEST_CASE("an option's value is found in any spelling, and the command after them") {
    std::mt19937 random(4);
    for (int round = 0; round < 500; ++round) {
        const std::string value = random_word(random, "-o=/:l");
        const std::vector<Words> others{
            {"-l"}, {"-K"}, {"-K1"}, {"--kill"}, {"--cpu-bind", value}, {"--cp=" + value}};
        const std::vector<Words> spellings{{"-o", value},
                                           {"-lo" + value},
                                           {"-lo", value},
                                           {"--out", value},
                                           {"--output=" + value}};
        Words argv{"srun"};
        for (const auto* choices : {&others, &others, &spellings}) {
            const Words& chosen = (*choices)[random() % choices->size()];
            argv.insert(argv.end(), chosen.begin(), chosen.end());
        }
        const size_t command = argv.size();
        argv.insert(argv.end(), {"app", "-o", "its-own", ":", "-l", "second"});
        const auto components = parse_slurm_arguments(argv, some_options(), true).value();
        REQUIRE(components.size() == 2);
        const GivenOption& output = components[0].options.back();
        REQUIRE(output.name == "output");
        REQUIRE(argv[output.word].substr(output.offset) == value);
        REQUIRE(components[0].command == command);
        REQUIRE(argv[components[1].command] == "second");
        REQUIRE(may_have_option({argv.begin(), argv.begin() + command}, {some_options()[0]}));
    }
    CHECK_FALSE(parse_slurm_arguments({"srun", "--unknown", "app"}, some_options(), true));
}

TEST_CASE("a directive's word survives escaping, and directives end at the first command") {
    std::mt19937 random(5);
    for (int round = 0; round < 500; ++round) {
        const std::string word = random_word(random, "a \t#'\"\\");
        std::string escaped;
        for (const char letter : word) {
            escaped += {'\\', letter};
        }
        const std::string script = "#!/bin/sh\n\n # -D no\n#SBATCH -J " + escaped +
                                   " 'a #'\" b\" # -D no\ntrue\n#SBATCH -D no\n";
        REQUIRE(read_directives(script).argv == Words{"sbatch", "-J", word, "a # b"});
        REQUIRE(read_directives("#SBATCH " + word).argv.size() <= 1 + word.size());
    }
}

TEST_CASE("an export list gives back its values") {
    std::mt19937 random(6);
    for (int round = 0; round < 500; ++round) {
        const std::string value = random_word(random, "a=, ");
        const auto list = join::parse_export_list("all,'A=" + value + "',B,C=1");
        REQUIRE(list.all);
        REQUIRE(list.values == Variables{{"A", value}, {"C", "1"}});
        REQUIRE(list.names.contains("B"));
    }
    CHECK_FALSE(join::parse_export_list("NONE").all);
}

TEST_CASE("paths are translated for the host, and nothing else is") {
    Translating translate;
    CHECK(translate("srun --cpu-bind /job -lo/link/%j/x app -o /job") ==
          "srun --cpu-bind /job -lo/host/job/%j/x app -o /job");
    CHECK(translate("srun a : -o /job/x b") == "srun a : -o /host/job/x b");
    CHECK(translate("srun -o out app") == "srun -o out app");
    CHECK(translate("srun -o /dev/null app") == "srun -o /dev/null app");
    CHECK(translate("sbatch -D sub --wrap /job/run") == "sbatch -D /host/job/sub --wrap /job/run");
    CHECK(translate("scontrol update StdOut=/job/x") == "scontrol update StdOut=/host/job/x");
    CHECK_THROWS_AS(translate("sbatch -o /only-inside/x --wrap true"), Error);

    translate.script = "#!/bin/sh\n#SBATCH -o /job/x\n";
    CHECK(translate("sbatch -l") == "sbatch --output=/host/job/x -l");
    CHECK(translate("sbatch -o y") == "sbatch -o y");
}

TEST_CASE("a step that names no file does not wait for Slurm's options") {
    Translating translate;
    translate("srun -n4 --mpi=pmix /job/app --steps 3");
    CHECK(translate.questions == 0);
}
