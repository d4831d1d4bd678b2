#include <catch2/catch.hpp>
#include <random>

#include "base/error.hpp"
#include "hooks/actions/cuda.hpp"
#include "hooks/selection/cdi.hpp"

using namespace brolga;
using namespace brolga::hooks;
using Catch::Contains;

TEST_CASE("NVIDIA's requirements mean what they mean to its own runtime") {
    const CudaDriver tesla{"550.54.15", "12.4", ""};
    for (const char* met : {"", "cuda>=12.4", "cuda>=12", "CUDA=12.4.0", "cuda<12.10", "cuda!=12",
                            "cuda>=13 driver>550", "cuda>=12,arch>=7.0", "  driver<=550.54.15 "}) {
        CHECK(meets_requirement(tesla, met));
    }
    for (const char* unmet : {"cuda>=12.10", "cuda>12.4", "cuda>=12,driver>=551", "cuda!=12.4"}) {
        CHECK(!meets_requirement(tesla, unmet));
    }
    const std::string forward = "cuda>=12.8 brand=tesla,driver>=550,driver<551";
    CHECK(meets_requirement(tesla, forward));
    CHECK(!meets_requirement({"550.54.15", "12.4", "geforce"}, forward));
    for (const char* faulty : {"cuda", "cuda>=", "cuda=>12", "rocm>=6", "cuda>=12.x", "brand<a"}) {
        CHECK_THROWS_WITH(meets_requirement(tesla, faulty), Contains(faulty));
    }
}

TEST_CASE("a condition and its opposite never agree") {
    std::mt19937 random(5);
    const auto version = [&] {
        std::string text = std::to_string(random() % 3);
        while (random() % 2 == 0) {
            text += "." + std::to_string(random() % 3 * 5);
        }
        return text;
    };
    for (int round = 0; round < 2000; ++round) {
        const CudaDriver driver{"1", version(), ""};
        const std::string wanted = version();
        for (const auto& [one, other] : {std::pair(">=", "<"), {">", "<="}, {"=", "!="}}) {
            REQUIRE(meets_requirement(driver, std::string("cuda") + one + wanted) !=
                    meets_requirement(driver, std::string("cuda") + other + wanted));
        }
    }
}

TEST_CASE("a CDI file says the same in YAML and in JSON, and damage does no harm") {
    const std::string yaml =
        "---\r\nkind: 'a.org/b' # note\r\ndevices:\r\n  - name: \"0\"\r\n    hooks:\r\n"
        "    - path: /gone/a hook\r\n#   - hostPath: /old\r\n    - path: /dev/absent\r\n";
    const std::string json = R"({"kind": "a.org/b", "devices": [{"name": "0", "hooks": [
        {"path": "/gone/a hook"}, {"path": "/dev/absent"}]}]})";
    const std::string flow =
        "\"kind\": a.org/b\ndevices:\n- {name: '0', hooks: [{\"path\":\"/gone/a hook\"},\n"
        "    {path: /dev/absent}]}  # {kind: no}\n";
    std::mt19937 random(6);
    for (const auto& [path, text] :
         {std::pair("f.yaml", yaml), {"f.json", json}, {"flow.yaml", flow}}) {
        const CdiFile file = parse_cdi_file(path, text);
        CHECK(file.all("kind") == Names{"a.org/b"});
        CHECK(file.all("name") == Names{"0"});
        CHECK(file.missing_file() == "/gone/a hook");
        for (int round = 0; round < 1000; ++round) {
            std::string damaged = text.substr(0, 1 + random() % text.size());
            damaged[random() % damaged.size()] = static_cast<char>(random());
            try {
                const CdiFile read = parse_cdi_file(path, damaged);
                REQUIRE(std::ssize(read.values) <= std::count(damaged.begin(), damaged.end(), ':'));
            } catch (const Error& error) {
                REQUIRE_THAT(error.what(), Contains("is not JSON"));
            }
        }
    }
}
