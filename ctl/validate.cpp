#include <fmt/core.h>
#include <unistd.h>

#include <nlohmann/json.hpp>

#include "base/log.hpp"
#include "ctl/command.hpp"
#include "edf/edf.hpp"

namespace brolga::ctl {

namespace {

using Json = nlohmann::ordered_json;

struct {
    std::vector<std::string> names;
    bool json = false;
    std::string output;
} options;

void append(std::vector<Error>& to, const std::vector<Error>& more) {
    to.insert(to.end(), more.begin(), more.end());
}

void attempt(edf::Findings& findings, const std::function<void()>& step) {
    try {
        step();
    } catch (const ErrorList& list) {
        append(findings.errors, list.errors());
    } catch (const Error& error) {
        findings.errors.push_back(error);
    }
}

edf::Findings examine(const std::string& name, const edf::Context& context, const edf::Site& site) {
    edf::Findings findings;
    attempt(findings, [&] {
        const edf::Environment environment = edf::load(name, context, site);
        findings = edf::inspect(environment, site, edf::Place::here);
        append(findings.warnings, edf::unconfirmed_variables(environment));
        // These refuse what is too large to send, and site defaults that this user cannot have.
        edf::serialise(environment);
        if (findings.errors.empty()) {
            edf::apply_site(environment, site, context);
        }
    });
    return findings;
}

Json to_json(const std::vector<Error>& errors) {
    Json out = Json::array();
    for (const Error& error : errors) {
        out.push_back({{"message", error.what()}, {"hint", error.hint()}});
    }
    return out;
}

void print(const std::string& name, const edf::Findings& findings) {
    edf::log_warnings(findings.warnings);
    fmt::print(stderr, "{}", describe(ErrorList(findings.errors), wants_colour(STDERR_FILENO)));
    const bool valid = findings.errors.empty();
    fmt::print("{}: {}\n", name,
               paint(valid ? "valid" : "not valid", valid ? Colour::green : Colour::red,
                     wants_colour(STDOUT_FILENO)));
    std::fflush(stdout);
}

int validate() {
    const edf::Context context = edf::current_context();
    const edf::Site site = edf::load_site(edf::default_site_directory(context.variables));
    const bool as_json = options.json || options.output == "json";
    Json report = Json::array();
    int status = 0;
    for (const std::string& name : options.names) {
        const edf::Findings findings = examine(name, context, site);
        status = findings.errors.empty() ? status : 1;
        if (as_json) {
            report.push_back({{"edf", name},
                              {"valid", findings.errors.empty()},
                              {"errors", to_json(findings.errors)},
                              {"warnings", to_json(findings.warnings)}});
        } else {
            print(name, findings);
        }
    }
    if (as_json) {
        fmt::print("{}\n", report.dump(2, ' ', false, Json::error_handler_t::replace));
    }
    return status;
}

const Registration registration({
    .name = "validate",
    .group = "Environments",
    .summary = "Check EDFs, with their paths, devices and image, without pulling anything",
    .examples = {"brolga validate train.toml", "brolga validate --json ~/.edf/*.toml"},
    .arguments =
        {{"EDF", &options.names, "Paths, or names on EDF_PATH", "", true},
         {"--json", &options.json, "Print a JSON array"},
         {"-o,--output", &options.output, "The output's format", "", false, {"text", "json"}}},
    .run = validate,
});

}  // namespace
}  // namespace brolga::ctl
