#include <random>

#include "base/text.hpp"
#include "edf/setup.hpp"
#include "tests/unit/edf/fixture.hpp"

namespace brolga::edf {

using Catch::Contains;

TEST_CASE_METHOD(Fixture, "[setup]'s commands reach a node as they were typed") {
    const Environment environment =
        launched("image = 'a'\n[setup]\nrun = 'for f in $(ls) ${X}; do echo $$f; done'");
    CHECK(environment.setup.at(0).commands.at(0).value == "for f in $(ls) ${X}; do echo $$f; done");
    CHECK(environment.setup[0].commands[0].origin.to_string() == "e.toml:3");
}

TEST_CASE_METHOD(Fixture, "a file of [setup] keeps its relative path, or else its last name") {
    const auto [typed, source, name] = GENERATE(table<std::string, std::string, std::string>(
        {{"a.txt", "HERE/a.txt", "a.txt"},
         {"./wheels/", "HERE/wheels", "wheels"},
         {"w/a.whl", "HERE/w/a.whl", "w/a.whl"},
         {".", "HERE", "."},
         {"../up/a", "HERE/../up/a", "a"},
         {"/x/./y/a", "/x/y/a", "y/a"},
         {"~/a", "/users/ann/a", "a"},
         {"${SCRATCH}/src/", "/scratch/ann/src", "src"}}));
    const Setup::File file = launched("image = 'a'\n[setup]\nrun = 'true'\nfiles = '" + typed + "'")
                                 .setup.at(0)
                                 .files.at(0);
    CHECK(file.source == (source.starts_with("HERE") ? here + source.substr(4) : source));
    CHECK(file.name == name);
    const Setup::File again =
        read("[setup]\nrun = 'true'\nfiles = '" + to_string(file) + "'").setup.at(0).files.at(0);
    CHECK(std::tie(again.source, again.name) == std::tie(file.source, file.name));
}

TEST_CASE_METHOD(Fixture, "a mistake in [setup] is named with its line") {
    const auto [text, message] = GENERATE(table<std::string, std::string>(
        {{"setup = 'pip install a'", "e.toml:1: setup must be a table"},
         {"[setup]\nruns = 'a'", "did you mean \"run\"?"},
         {"[setup]\nrun = 'a'\nimage = 'b'", "e.toml:3: \"image\" stands below [setup]"},
         {"[setup]\nfiles = 'a'", "no command that could use them"},
         {"[setup]\nrun = ' '", "e.toml:2: a command of [setup] is empty"},
         {"[setup]\nrun = 'a'\nfiles = ['/x/a', 'a/b']", "two files of [setup] would both be at"},
         {"[setup]\nrun = 'a'\nfiles = '/'", "cannot be a file of [setup]"},
         {"[setup]\nrun = 'a'\nfiles = '${SLURM_JOB_ID}'", "only the job will have"}}));
    CHECK_THAT(refusal(text), Contains(message));
}

TEST_CASE_METHOD(Fixture, "no file of [setup] lands outside its working directory") {
    std::mt19937 random(16);
    const std::vector<std::string> pieces{"..", ".", "/", "/", "a", "~", " "};
    int accepted = 0;
    for (int round = 0; round < 300; ++round) {
        std::string typed;
        for (size_t count = 1 + random() % 6; count > 0; --count) {
            typed += pieces[random() % pieces.size()];
        }
        failure([&] {
            const std::filesystem::path name =
                launched("[setup]\nrun = 'a'\nfiles = '" + typed + "'")
                    .setup.at(0)
                    .files.at(0)
                    .name;
            REQUIRE(is_within(("/work" / name).lexically_normal().string(), "/work"));
            ++accepted;
        });
    }
    CHECK(accepted > 150);
}

TEST_CASE_METHOD(Fixture, "a command that expects [env] or its directory gets a warning") {
    const auto warnings = [&](const std::string& command) {
        return text_of(
            advise(read("image = 'a'\nenv.PREFIX = '/x'\nsetup.run = '" + command + "'")));
    };
    CHECK_THAT(warnings("mkdir $PREFIX"), Contains("do not get PREFIX"));
    CHECK_THAT(warnings("pip install -e ."), Contains("editable"));
    CHECK_THAT(warnings("PREFIX=/y; mkdir $PREFIX $PREFIXES"), !Contains("do not get"));
}

}  // namespace brolga::edf
