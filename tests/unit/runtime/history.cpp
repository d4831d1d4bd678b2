#include <fmt/core.h>

#include <random>

#include "runtime/history/files.hpp"
#include "runtime/history/secrets.hpp"
#include "tests/unit/edf/fixture.hpp"

using namespace brolga;
using namespace brolga::runtime;
using edf::Fixture;

TEST_CASE_METHOD(Fixture, "history keeps a value only if it cannot be a secret") {
    context.variables.insert({{"ODD", "hunter2"},
                              {"N", "8"},
                              {"SLASHED", "/K7MDENG/bPxRfiCY/wJalrXUtnFEMI"},
                              {"HF_TOKEN", "123"}});
    const auto [line, kept] = GENERATE(table<std::string, std::string>(
        {{"A = 'typed'", "typed"},
         {"A = 'x-${ODD}'", "x-${ODD}"},
         {"A = '${ODD:-d}'", "${ODD}"},
         {"A = '${N}'", "8"},
         {"A = '${HF_TOKEN}'", "${HF_TOKEN}"},
         {"A = '${SCRATCH}/c$$'", "/scratch/ann/c$$"},
         {"A = '${PATH}:/x'", "${PATH}:/x"},
         {"A = '${SLURM_PROCID}'", "${SLURM_PROCID}"},
         {"A = ''", ""},
         {"A = 'https://u:p@example.org'", "${A}"},
         {"A = 'https://example.org/T0/B0/a1b2c3d4e5f6g7h8i9'", "${A}"},
         {"AWS_SECRET = '/abc/def'", "${AWS_SECRET}"},
         {"A = '${SLASHED}'", "${SLASHED}"},
         {"DB_PW = 'typed'", "${DB_PW}"},
         {"MAX_TOKENS = '4096'", "4096"},
         {"A = 'hf_abcdef'", "${A}"},
         {"A = '--token=abc'", "${A}"},
         {"API_KEY = 'typed'", "${API_KEY}"},
         {"API_KEY = '${ODD}'", "${ODD}"},
         {"KEY_FILE = '/etc/passwd'", "/etc/passwd"},
         {"TOKENIZERS_PARALLELISM = 'false'", "false"}}));
    edf::Environment environment = read("[env]\n" + line);
    withhold_secrets(environment, {{"PATH", "/image/bin"}});
    CHECK(environment.env.begin()->second.value == kept);
}

TEST_CASE("an entry's bytes survive, and a damaged one is passed over") {
    std::mt19937 random(17);
    for (int round = 0; round < 200; ++round) {
        HistoryEntry entry{.job = 1, .edf = std::string(random() % 9, ' ')};
        std::generate(entry.edf.begin(), entry.edf.end(),
                      [&] { return static_cast<char>(random()); });
        const std::string text = to_json(entry);
        REQUIRE(parse_history_entry(text).value().edf == entry.edf);
        REQUIRE_FALSE(parse_history_entry(text.substr(0, random() % (text.size() - 1))));
    }
}

TEST_CASE_METHOD(Fixture, "history is bounded, and keeps the newest") {
    const Variables variables{{"HOME", here}};
    const std::string path = history_directories(variables).at(0);
    std::filesystem::create_directories(path);
    for (size_t job = 0; job < history_limit; ++job) {
        const std::string name = fmt::format("{}/job-{}-old.json", path, job);
        write_file(name, "");
        std::filesystem::last_write_time(
            name, std::filesystem::last_write_time(name) - std::chrono::hours(1));
    }
    for (uint32_t job = 1; job <= 400; ++job) {
        REQUIRE(add_to_history({.job = job}, variables));
    }
    CHECK(std::distance(std::filesystem::directory_iterator(path), {}) <
          static_cast<long>(history_limit));
    CHECK(read_history(variables).size() == 400);
}
