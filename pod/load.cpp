#include <fnmatch.h>
#include <unistd.h>

#include <algorithm>

#include "edf/annotations.hpp"
#include "edf/edf.hpp"
#include "edf/layer.hpp"
#include "edf/pod_key.hpp"
#include "edf/template.hpp"
#include "edf/values.hpp"
#include "pod/manifest.hpp"

namespace brolga::pod {

namespace {

bool is_manifest(const std::string& name) {
    return fnmatch("*.yaml", name.c_str(), FNM_CASEFOLD) == 0 ||
           fnmatch("*.yml", name.c_str(), FNM_CASEFOLD) == 0;
}

Definition load_manifest(const std::string& file, const edf::Context& context,
                         std::vector<Error>& errors) {
    Source source(file, context);
    Definition definition = read_manifest(source);
    definition.warnings = std::move(source.warnings);
    errors = source.faults.sorted();
    return definition;
}

std::string manifest_path(const edf::Setting<std::string>& named, const edf::Context& context) {
    const auto path =
        edf::settled(edf::absolute_path(edf::with_home(named.value, context), context));
    if (!path) {
        throw edf::located(named.origin,
                           "the manifest's path needs a variable that only the job will have",
                           "a manifest is read when the job is submitted");
    }
    if (access(path->c_str(), F_OK) != 0) {
        throw edf::located(named.origin, "the manifest " + edf::brief(*path) + " does not exist",
                           "a relative path starts from the current directory, not from the EDF's");
    }
    return *path;
}

/// An EDF builds on the main container as it would on a base.
void lay_over(edf::Environment& main, const edf::Environment& upper) {
    main.image = upper.image ? upper.image : main.image;
    main.workdir = upper.workdir ? upper.workdir : main.workdir;
    main.entrypoint = upper.entrypoint;
    main.setup = upper.setup;
    main.writable = upper.writable.origin.is_default() ? main.writable : upper.writable;
    for (const edf::Mount& mount : upper.mounts) {
        edf::append_mount(main.mounts, mount);
    }
    std::erase_if(main.devices, [&](const auto& device) {
        return std::any_of(upper.devices.begin(), upper.devices.end(),
                           [&](const auto& other) { return other.value == device.value; });
    });
    main.devices.insert(main.devices.end(), upper.devices.begin(), upper.devices.end());
    for (const auto& [name, setting] : upper.env) {
        main.env[name] = setting;
    }
    std::erase_if(main.annotations, [&](const auto& entry) {
        return edf::find_annotation(upper.annotations, entry.first) != nullptr;
    });
    main.annotations.insert(upper.annotations.begin(), upper.annotations.end());
}

}  // namespace

Definition load(const std::string& name, const edf::Context& context, const edf::Site& site,
                std::vector<Error>& errors) {
    if (is_manifest(name)) {
        return load_manifest(name, context, errors);
    }
    edf::Environment environment = edf::load(name, context, site, errors);
    const auto named = environment.annotations.extract(edf::pod_annotation);
    if (!named || named.mapped().value.empty() || !errors.empty()) {
        return {.main = {.environment = std::move(environment)}};
    }
    Definition definition = load_manifest(manifest_path(named.mapped(), context), context, errors);
    lay_over(definition.main.environment, environment);
    return definition;
}

Definition load(const std::string& name, const edf::Context& context, const edf::Site& site) {
    std::vector<Error> errors;
    Definition definition = pod::load(name, context, site, errors);
    if (!errors.empty()) {
        throw ErrorList(std::move(errors));
    }
    edf::log_warnings(definition.warnings);
    return definition;
}

std::string_view describe(Member::Role role) {
    return role == Member::Role::init   ? "init container"
           : role == Member::Role::main ? "main container"
                                        : "sidecar";
}

}  // namespace brolga::pod
