#include "runtime/keeper/container/variables.hpp"

#include <catch2/catch.hpp>

#include "runtime/keeper/container/ticket.hpp"
#include "runtime/relay/host_commands.hpp"

using namespace brolga;
using namespace brolga::runtime;

namespace {

const parallax::Image image{.name = "app", .config = {.env = {{"A", "image"}, {"B", "image"}}}};

edf::Environment with_variables(const Variables& variables) {
    edf::Environment environment{.image = edf::Setting<std::string>{"app"}};
    for (const auto& [name, value] : variables) {
        environment.env[name] = {value};
    }
    return environment;
}

std::string exported(const char* name) {
    return std::string(join::exported_prefix) + name;
}

}  // namespace

TEST_CASE("the EDF beats the image, and the image beats the job") {
    const Variables got =
        starting_variables(with_variables({{"A", "edf"}, {"D", ""}}),
                           {{"A", "job"}, {"B", "job"}, {"C", "job"}, {"D", "job"}}, image);
    CHECK(got.at("A") == "edf");
    CHECK(got.at("B") == "image");
    CHECK(got.at("C") == "job");
    CHECK_FALSE(got.contains("D"));
}

TEST_CASE("--export beats the EDF and the image, but not what the site has locked") {
    edf::Environment environment = with_variables({{"A", "edf"}, {"L", "site"}});
    environment.env["L"].origin.locked = true;
    const Variables got = starting_variables(
        environment, {{exported("A"), "1"}, {exported("B"), "2"}, {exported("L"), "3"}}, image);
    CHECK(got.at("A") == "1");
    CHECK(got.at("B") == "2");
    CHECK(got.at("L") == "site");
}

TEST_CASE("what was meant for one step stays out of its container") {
    const Variables job{{join::save_variable, "/out.sqsh"},
                        {"PYXIS_CONTAINER_IMAGE", "other"},
                        {join::batch_guard_variable, join::batch_guard_value}};
    const Variables got = starting_variables(with_variables({}), job, image);
    for (const auto& [name, value] : job) {
        CHECK_FALSE(got.contains(name));
    }
}

TEST_CASE("PMIx gets portable settings only where its server has them") {
    const Variables got = starting_variables(
        with_variables({}), {{"PMIX_SECURITY_MODE", "munge,native"}, {"PMIX_GDS_MODULE", "ds21"}},
        image);
    CHECK(got.at("PMIX_MCA_psec") == "native");
    CHECK_FALSE(got.contains("PMIX_MCA_gds"));
}

TEST_CASE("an entrypoint's changes are told from a shell's own") {
    const Plan plan{.environment = with_variables({{"UNSET", ""}})};
    const Variables given{{"KEPT", "1"}, {"DROPPED", "1"}, {"BASH_FUNC_module%%", "()"}};
    const Variables reported{{"KEPT", "1"}, {"NEW", "2"}, {"SHLVL", "1"}, {"UNSET", "3"}};
    const join::Changes found = find_additions(plan, {}, given, reported, "/home/u");
    CHECK(found.set == Variables{{"HOME", "/home/u"}, {"NEW", "2"}});
    CHECK(found.unset == std::vector<std::string>{"DROPPED"});
}

TEST_CASE("what a script has set or unset beats the EDF in its steps") {
    edf::Environment environment = with_variables({{"SET", "edf"}, {"UNSET", "edf"}, {"C", "edf"}});
    environment.image.reset();
    Container container;
    make_ticket(environment,
                {.variables = {{join::script_names_variable, "SET -UNSET"}, {"SET", "script"}}},
                container);
    CHECK(container.variables.at("SET") == "script");
    CHECK_FALSE(container.variables.contains("UNSET"));
    CHECK(container.variables.at("C") == "edf");
}

TEST_CASE("a host command gets the job's variables, and those that the script changed") {
    const Variables job{{"PATH", "/host"}, {"LANG", "C"}, {"LD_LIBRARY_PATH", "/host/lib"}};
    const Variables container{{"PATH", "/image"}, {"EDF", "1"}, {"EDITED", "1"}};
    const Variables inside{
        {"PATH", "/image"}, {"EDF", "1"}, {"EDITED", "2"}, {"LD_LIBRARY_PATH", "/image/lib"}};
    Variables expected = job;
    expected["EDITED"] = "2";
    CHECK(variables_for_host(inside, job, container) == expected);
}
