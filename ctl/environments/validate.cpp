#include <fmt/core.h>
#include <unistd.h>

#include <filesystem>

#include "base/fd.hpp"
#include "base/layout.hpp"
#include "base/log.hpp"
#include "base/report.hpp"
#include "base/text.hpp"
#include "ctl/command.hpp"
#include "ctl/json.hpp"
#include "ctl/sarusctl/output.hpp"
#include "edf/annotations.hpp"
#include "edf/edf.hpp"
#include "edf/faults.hpp"
#include "edf/template.hpp"
#include "hooks/selection/cdi.hpp"
#include "hooks/selection/selector.hpp"
#include "parallax/oci/reference.hpp"
#include "runtime/common/image_options.hpp"
#include "runtime/common/request.hpp"
#include "runtime/keeper/mounts/unasked.hpp"

namespace brolga::ctl {

namespace {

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

/// The image's variables, if they can be had without pulling it.
std::optional<Variables> examine_image(const edf::Environment& environment,
                                       const edf::Context& context, const edf::Site& site,
                                       edf::Findings& findings) {
    const auto source = edf::submitted_image(environment, site);
    if (!source) {
        return std::nullopt;
    }
    const edf::Origin& origin = environment.image->origin;
    try {
        parallax::Options image_options = runtime::image_options(site, context.variables);
        image_options.job_may_queue = false;
        if (parallax::parse_source(*source).kind == parallax::SourceName::Kind::podman) {
            findings.warnings.push_back(edf::located(
                origin, "an image in Podman's storage cannot be checked without importing it"));
            return std::nullopt;
        }
        const parallax::Pin pin = parallax::pin(*source, image_options);
        if (pin.state == parallax::Pin::State::unreachable) {
            findings.warnings.push_back(
                edf::located(origin, "the image cannot be checked from here: " + pin.problem));
        }
        return pin.config ? std::optional(pin.config->env) : std::nullopt;
    } catch (const Error& error) {
        findings.errors.push_back(edf::located(origin, error.what(), error.hint()));
        return std::nullopt;
    }
}

void examine_cdi_devices(const edf::Environment& environment, edf::Findings& findings) {
    for (const auto& [device, origin] : environment.devices) {
        const std::string kind = hooks::cdi_kind(device);
        if (!kind.empty() && edf::settled(kind) && hooks::cdi_files_for(device).empty()) {
            findings.warnings.push_back(edf::located(
                origin, fmt::format("no CDI file on {} describes {}", host_name(), quote(kind)),
                "check the name, or validate on a compute node, with srun"));
        }
    }
}

/// The node will ask the same of its own hooks, which may not be this host's.
void examine_hooks(const edf::Environment& environment, const edf::Site& site,
                   edf::Findings& findings) {
    hooks::Catalogue catalogue = hooks::Catalogue::of_site(site.directory);
    for (const auto& [key, setting] : environment.annotations) {
        try {
            if (!edf::annotation_slip(key)) {
                hooks::check_annotations(catalogue, {{key, setting.value}}, site.podman.hooks_dirs);
            }
        } catch (const Error& error) {
            findings.warnings.push_back(edf::located(setting.origin, error.what(), error.hint()));
        }
    }
}

/// Only warnings: the site's defaults are meant for its compute nodes.
void examine_defaults(const edf::Environment& applied, const edf::Site& site,
                      edf::Findings& findings) {
    edf::Environment defaults{.mounts = applied.mounts};
    std::erase_if(defaults.mounts, [](const edf::Mount& mount) { return !mount.origin.from_site; });
    append(findings.warnings, edf::inspect(defaults, site, edf::Place::here).errors);
}

edf::Findings examine_environment(const edf::Environment& environment, const edf::Context& context,
                                  const edf::Site& site) {
    edf::Findings findings;
    attempt(findings, [&] {
        findings = edf::inspect(environment, site, edf::Place::here);
        examine_cdi_devices(environment, findings);
        examine_hooks(environment, site, findings);
        const auto image = findings.image_refused
                               ? std::nullopt
                               : examine_image(environment, context, site, findings);
        if (image) {
            attempt(findings, [&] { edf::check_image_variables(environment, *image); });
        } else {
            append(findings.warnings, edf::unconfirmed_variables(environment));
        }
        // These refuse what is too large to send, and site defaults that this user cannot have.
        edf::serialise(environment);
        if (findings.errors.empty()) {
            examine_defaults(edf::apply_site(environment, site, context), site, findings);
        }
    });
    return findings;
}

/// A step that names no working directory would start without the files that are here.
void examine_directory(const edf::Environment& environment, const edf::Context& context,
                       const edf::Site& site, edf::Findings& findings) {
    const auto refusal = runtime::refusal_to_mount(context.directory, site);
    if (refusal && environment.image && !environment.workdir &&
        !runtime::path_inside(context.directory,
                              edf::preview(edf::apply_site(environment, site, context)).mounts)) {
        findings.warnings.emplace_back(
            fmt::format("a step that is submitted from here will not see this directory: {}",
                        refusal->what()),
            refusal->hint());
    }
}

edf::Findings examine(const std::string& name, const edf::Context& context, const edf::Site& site) {
    edf::Findings findings;
    attempt(findings, [&] {
        const pod::Definition definition = pod::load(name, context, site, findings.errors);
        const bool is_whole = findings.errors.empty();
        std::vector<pod::Member> members =
            definition.pod ? definition.pod->members : std::vector<pod::Member>();
        members.insert(members.begin(), definition.main);
        findings.warnings = definition.warnings;
        for (const pod::Member& member : members) {
            const edf::Findings own =
                is_whole ? examine_environment(member.environment, context, site)
                         : edf::inspect(member.environment, site, edf::Place::here);
            append(findings.errors, own.errors);
            // Warnings about half an environment would mislead.
            if (is_whole) {
                append(findings.warnings, own.warnings);
            }
        }
        if (findings.errors.empty()) {
            examine_directory(definition.main.environment, context, site, findings);
        }
        if (definition.pod && findings.errors.empty()) {
            runtime::encode(runtime::request_for(definition));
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
    report_error(ErrorList(findings.errors));
    const bool valid = findings.errors.empty();
    if (is_called_as_sarusctl()) {
        fmt::print("{} is {} EDF file\n", name, valid ? "a valid" : "an INVALID");
    } else {
        fmt::print("{}: {}\n", name,
                   paint(valid ? "valid" : "not valid", valid ? Colour::green : Colour::red,
                         wants_colour(STDOUT_FILENO)));
    }
    std::fflush(stdout);
}

int validate() {
    const edf::Context context = edf::current_context();
    const edf::Site site = edf::load_site(edf::default_site_directory(context.variables));
    // Otherwise a slip in the name would pass every check of the configuration.
    if (context.variables.contains("BROLGA_CONFIG_DIR") &&
        access(site.directory.c_str(), F_OK) != 0) {
        log::warn(
            fmt::format("BROLGA_CONFIG_DIR names {}, which does not exist", quote(site.directory)));
    }
    const bool as_json = options.json || (options.output == "json" && !is_called_as_sarusctl());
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
        print_json(report);
    }
    return status;
}

const Registration registration({
    .name = "validate",
    .group = "Environments",
    .summary = "Check EDFs and pods, with their paths, devices and image, without pulling anything",
    .examples = {"brolga validate train.toml", "brolga validate --json ~/.edf/*.toml"},
    .arguments =
        {{"EDF", &options.names, "Paths, names on EDF_PATH, or pods' manifests", "", true},
         {"--json", &options.json, "Print a JSON array"},
         {"-o,--output", &options.output, "The output's format", "", false, {"text", "json"}}},
    .run = [] { return with_output_format(options.output, validate); },
});

}  // namespace
}  // namespace brolga::ctl
