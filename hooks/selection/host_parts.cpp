#include "hooks/selection/host_parts.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include "base/error.hpp"
#include "base/process.hpp"
#include "base/text.hpp"
#include "hooks/binaries/image_libraries.hpp"
#include "hooks/binaries/machine.hpp"
#include "hooks/selection/cdi.hpp"

namespace brolga::hooks {

namespace {

template <typename List>
void append(List& list, const List& more) {
    list.insert(list.end(), more.begin(), more.end());
}

/// A variant adds to what its feature has for all variants, and its own entries come first.
Recipe combine(Recipe variant, const Recipe& common) {
    for (Names Recipe::*list :
         {&Recipe::search, &Recipe::plugins, &Recipe::programs, &Recipe::mounts, &Recipe::devices,
          &Recipe::optional_devices, &Recipe::image_search, &Recipe::writable_mounts,
          &Recipe::interface, &Recipe::image_suffices, &Recipe::image_links}) {
        append(variant.*list, common.*list);
    }
    append(variant.libraries, common.libraries);
    append(variant.optional_libraries, common.optional_libraries);
    variant.search_only = variant.search_only || common.search_only;
    variant.env.insert(common.env.begin(), common.env.end());
    variant.force_env.insert(common.force_env.begin(), common.force_env.end());
    return variant;
}

std::vector<Bind> mounts_of(const Recipe& recipe) {
    std::vector<Bind> mounts;
    for (const Names* entries : {&recipe.mounts, &recipe.writable_mounts}) {
        for (const std::string& entry : *entries) {
            const Names sides = split(entry, ':');
            mounts.push_back(
                {sides[0], sides.size() > 1 ? sides[1] : "", entries != &recipe.mounts});
        }
    }
    return mounts;
}

void fill_in(HostParts& host_parts, std::string_view placeholder, const std::string& value) {
    Recipe& recipe = host_parts.recipe;
    const auto fill = [&](std::string& text) {
        for (size_t at = text.find(placeholder); at != std::string::npos;
             at = text.find(placeholder, at + value.size())) {
            text.replace(at, placeholder.size(), value);
        }
    };
    for (Names* list : {&recipe.plugins, &recipe.programs}) {
        std::for_each(list->begin(), list->end(), fill);
    }
    for (Names& names : recipe.optional_libraries) {
        std::for_each(names.begin(), names.end(), fill);
    }
    for (Bind& bind : host_parts.mounts) {
        fill(bind.source);
        fill(bind.target);
    }
    for (Variables* table : {&recipe.env, &recipe.force_env}) {
        for (auto& entry : *table) {
            fill(entry.second);
        }
    }
}

/// The paths that a name, path or pattern may mean, the best first.
Names candidates(RootFs& host, const std::string& name, const Names& directories, bool use_system) {
    if (name.starts_with('/')) {
        return host.glob(name);
    }
    Names paths;
    for (const std::string& directory : directories) {
        append(paths, host.glob(fmt::format("{}/{}", directory, name)));
    }
    if (!use_system) {
        return paths;
    }
    if (!is_pattern(name)) {
        append(paths, host.cache().find(name));
        for (const std::string& directory : host.system_directories()) {
            paths.push_back(fmt::format("{}/{}", directory, name));
        }
        return paths;
    }
    for (const LoaderCache::Entry& entry : host.cache().entries()) {
        if (entry.is_native() && matches(name, entry.name)) {
            paths.emplace_back(entry.path);
        }
    }
    return paths;
}

/// A lone pattern stands for every library that it matches; anything else for one library.
bool find_library(RootFs& host, const Names& names, bool required, bool use_system,
                  HostParts& host_parts) {
    const bool wants_all = names.size() == 1 && is_pattern(names[0]);
    bool found = false;
    for (const std::string& name : names) {
        for (const std::string& path : candidates(host, name, host_parts.directories, use_system)) {
            const std::optional<Binary> file = host.binary(path);
            if (!file) {
                continue;
            }
            const auto known =
                std::find_if(host_parts.libraries.begin(), host_parts.libraries.end(),
                             [&](const HostLibrary& each) { return each.file.path == file->path; });
            HostLibrary& library =
                known != host_parts.libraries.end()
                    ? *known
                    : host_parts.libraries.emplace_back(HostLibrary{*file, {}, required});
            for (const std::string& each : names) {
                add_once(library.names, file_name_of(is_pattern(each) ? path : each));
            }
            if (!file->elf->soname.empty()) {
                add_once(library.names, file_name_of(file->elf->soname));
            }
            found = true;
            if (!wants_all) {
                return true;
            }
        }
    }
    return found;
}

std::string cdi_fault(const CdiFile& file, const Feature& feature) {
    const std::string newest = value_or(feature.options, "cdi_version");
    for (const std::string& version : file.all("cdiVersion")) {
        if (!newest.empty() && compare_names(version, newest) > 0) {
            return fmt::format("has cdiVersion {}, and {}.toml says that Podman reads up to {}",
                               version, feature.name, newest);
        }
    }
    std::optional<std::string> missing = file.missing_file();
    for (const std::string& path : file.all("path")) {
        if (!missing && path.starts_with("/dev/") && access(path.c_str(), F_OK) != 0) {
            missing = path;
        }
    }
    return missing ? fmt::format("is out of date: {} does not exist", quote(*missing)) : "";
}

/// Of a version's stacks, the one that is named, else the site's default, else the only one.
std::optional<std::string> stack_in(RootFs& host, const std::string& version,
                                    const std::string& name) {
    const Names& names = host.list(version);
    const std::string wanted = !name.empty() ? name : names.size() == 1 ? names[0] : "default";
    return contains(names, wanted) ? host.resolve(version + "/" + wanted) : std::nullopt;
}

}  // namespace

HostParts find_host_parts(RootFs& host, const Feature& feature, const std::string& variant,
                          const Sources& sources, bool whole) {
    const std::string& netstack = sources.netstack;
    HostParts host_parts{.directories = sources.directories};
    // The loader's cache answers for these, which are slow to list.
    std::erase_if(host_parts.directories, [&](const std::string& directory) {
        return contains(host.system_directories(), directory) && !host.cache().entries().empty();
    });
    host_parts.recipe =
        variant.empty() ? feature.recipe : combine(feature.variants.at(variant), feature.recipe);
    Recipe& recipe = host_parts.recipe;
    for (const std::string& pattern : recipe.devices) {
        const Names found = host.glob(pattern);
        if (found.empty()) {
            host_parts.lack = "there is no " + pattern;
            return host_parts;
        }
        append(host_parts.devices, found);
    }
    const bool from_stack = feature.netstack && !netstack.empty();
    if (from_stack) {
        recipe.search = {netstack + "/lib", netstack + "/lib64", netstack};
        recipe.search_only = true;
    }
    for (const std::string& pattern : recipe.search) {
        append(host_parts.directories, host.glob(pattern));
    }
    for (const Names& names : recipe.libraries) {
        if (!find_library(host, names, true, !recipe.search_only, host_parts)) {
            host_parts.lack =
                fmt::format("{} has no {}", from_stack ? netstack : "the host", names[0]);
            return host_parts;
        }
    }
    host_parts.mounts = mounts_of(recipe);
    if (!host_parts.libraries.empty()) {
        // The rest come from the same installation, if it has them.
        const std::string directory = directory_of(host_parts.libraries[0].file.path);
        if (!contains(host.system_directories(), directory)) {
            host_parts.directories.insert(host_parts.directories.begin(), directory);
        }
        fill_in(host_parts, "{version}", version_in(host_parts.libraries[0].file.path));
        fill_in(host_parts, "{libdir}", directory);
        fill_in(host_parts, "{prefix}", directory.substr(0, directory.rfind("/lib")));
    }
    if (whole) {
        for (const Names& names : recipe.optional_libraries) {
            find_library(host, names, false, !recipe.search_only, host_parts);
        }
        for (const std::string& pattern : recipe.optional_devices) {
            append(host_parts.devices, host.glob(pattern));
        }
        for (const Bind& bind : std::exchange(host_parts.mounts, {})) {
            for (const std::string& source : host.glob(bind.source)) {
                host_parts.mounts.push_back(
                    {source, bind.target.empty() ? source : bind.target, bind.writable});
            }
        }
    }
    return host_parts;
}

std::string find_netstack(RootFs& host, Catalogue& catalogue, const Annotations& annotations) {
    const Feature* choice = catalogue.find("netstack");
    if (choice == nullptr) {
        return {};
    }
    const std::string source = choice->option("source", annotations);
    const std::string version = choice->option("version", annotations);
    const std::string name = choice->option("name", annotations);
    if (source == "host" || (source.empty() && version.empty() && name.empty())) {
        return {};
    }
    if (!source.empty() && source != "artifact") {
        throw Error("the annotation netstack.source is " + quote(source),
                    R"(write "host" or "artifact")");
    }
    const bool wants_latest = version.empty() || version == "latest";
    Names known;
    for (const std::string& base : choice->recipe.search) {
        Names versions = host.glob(fmt::format("{}/{}/*", base, machine::name));
        // The site's link comes before a higher version, which may be on trial.
        std::stable_partition(versions.begin(), versions.end(),
                              [](const std::string& path) { return path.ends_with("/latest"); });
        for (const std::string& path : versions) {
            const auto stack = wants_latest || version == file_name_of(path)
                                   ? stack_in(host, path, name)
                                   : std::nullopt;
            if (stack) {
                return *stack;
            }
            for (const std::string& each : host.glob(path + "/*")) {
                known.push_back(
                    fmt::format("{} {}", file_name_of(path), quote(file_name_of(each))));
            }
        }
    }
    throw Error(fmt::format("this site has no network stack of version {} and name {}",
                            quote(wants_latest ? "latest" : version),
                            quote(name.empty() ? "default" : name)),
                known.empty() ? R"(it has none at all; set netstack.source = "host")"
                              : "it has " + joined(known, ", "));
}

std::optional<std::string> find_host_program(const std::string& name, const Names& directories) {
    std::string path;
    for (const std::string& directory : directories) {
        path += fmt::format("{0}:{1}/bin:", directory, directory_of(directory));
    }
    return find_program(name, path.append(system_path));
}

CdiStatus find_cdi(const Feature& feature) {
    const std::vector<CdiFile>& files = cdi_files_for(feature.cdi);
    const std::string name = feature.cdi.substr(feature.cdi.find('=') + 1);
    CdiStatus status;
    // Podman takes an earlier file if it cannot read a later one, so each must be sound.
    for (const CdiFile& file : files) {
        if (const std::string fault = cdi_fault(file, feature); !fault.empty()) {
            status.fault = fmt::format("{} {}", file.path, fault);
            status.is_broken = &file == &files.back();
        }
        status.usable = status.usable || contains(file.all("name"), name);
    }
    if (files.empty()) {
        return status;
    }
    if (!status.usable && status.fault.empty()) {
        status.fault = fmt::format("{} has no device {}", files.back().path, quote(name));
    }
    status.usable = status.fault.empty();
    for (const std::string& path : files.back().all("hostPath")) {
        if (!version_in(path).empty()) {
            add_once(status.directories, directory_of(path));
        }
    }
    return status;
}

bool has_cdi_device(const Feature& feature, const Names& devices) {
    return !feature.cdi.empty() &&
           std::any_of(devices.begin(), devices.end(), [&](const std::string& device) {
               return cdi_kind(device) == cdi_kind(feature.cdi);
           });
}

}  // namespace brolga::hooks
