#include "hooks/offer.hpp"

#include <fmt/core.h>

#include "base/error.hpp"
#include "base/process.hpp"
#include "base/text.hpp"
#include "hooks/machine.hpp"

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
          &Recipe::optional_devices, &Recipe::image_search}) {
        append(variant.*list, common.*list);
    }
    append(variant.libraries, common.libraries);
    append(variant.optional_libraries, common.optional_libraries);
    variant.search_only = variant.search_only || common.search_only;
    variant.env.insert(common.env.begin(), common.env.end());
    variant.force_env.insert(common.force_env.begin(), common.force_env.end());
    return variant;
}

void fill_in(Recipe& recipe, std::string_view placeholder, const std::string& value) {
    const auto fill = [&](std::string& text) {
        for (size_t at = text.find(placeholder); at != std::string::npos;
             at = text.find(placeholder, at + value.size())) {
            text.replace(at, placeholder.size(), value);
        }
    };
    for (Names* list : {&recipe.plugins, &recipe.mounts, &recipe.programs}) {
        std::for_each(list->begin(), list->end(), fill);
    }
    for (Variables* table : {&recipe.env, &recipe.force_env}) {
        for (auto& entry : *table) {
            fill(entry.second);
        }
    }
}

/// The paths that a name, path or pattern may mean, the best first.
Names candidates(Tree& host, const std::string& name, const Names& directories, bool use_system) {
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
    const std::string start = name.substr(0, name.find_first_of("*?["));
    for (const LoaderCache::Entry& entry : host.cache().entries()) {
        if (entry.is_native() && entry.name.starts_with(start) &&
            matches(name, std::string(entry.name))) {
            paths.emplace_back(entry.path);
        }
    }
    return paths;
}

/// A lone pattern stands for every library that it matches; anything else for one library.
bool find_library(Tree& host, const Names& names, bool required, bool use_system, Offer& offer) {
    const bool wants_all = names.size() == 1 && is_pattern(names[0]);
    bool found = false;
    for (const std::string& name : names) {
        for (const std::string& path : candidates(host, name, offer.directories, use_system)) {
            const std::optional<Binary> file = host.binary(path);
            if (!file) {
                continue;
            }
            HostLibrary library{*file, {}, required};
            for (const std::string& each : names) {
                add_once(library.names, file_name_of(is_pattern(each) ? path : each));
            }
            if (!file->elf->soname.empty()) {
                add_once(library.names, file_name_of(file->elf->soname));
            }
            offer.libraries.push_back(std::move(library));
            found = true;
            if (!wants_all) {
                return true;
            }
        }
    }
    return found;
}

/// The values of `key` in a CDI file, whether that is JSON or YAML.
Names cdi_values(std::string_view text, std::string_view key) {
    Names values;
    for (size_t at = text.find(key); at != std::string_view::npos; at = text.find(key, at + 1)) {
        const size_t colon = text.find_first_not_of("\" ", at + key.size());
        if (colon == std::string_view::npos || text[colon] != ':') {
            continue;
        }
        const size_t start = std::min(text.find_first_not_of("\"' ", colon + 1), text.size());
        values.emplace_back(text.substr(start, text.find_first_of("\"',} \r\n", start) - start));
    }
    return values;
}

std::string cdi_fault(Tree& host, const std::string& text, const Feature& feature) {
    const std::string newest = value_or(feature.options, "cdi_version", "0.5.0");
    for (const std::string& version : cdi_values(text, "cdiVersion")) {
        if (compare_names(version, newest) > 0) {
            return fmt::format("has cdiVersion {}, and {}.toml says that Podman reads up to {}",
                               version, feature.name, newest);
        }
    }
    for (const std::string& path : cdi_values(text, "hostPath")) {
        if (!host.resolve(path)) {
            return fmt::format("is out of date: {} does not exist", quote(path));
        }
    }
    return {};
}

}  // namespace

Offer find_offer(Tree& host, const Feature& feature, const std::string& variant,
                 const std::string& netstack, bool whole) {
    Offer offer;
    offer.recipe =
        variant.empty() ? feature.recipe : combine(feature.variants.at(variant), feature.recipe);
    Recipe& recipe = offer.recipe;
    for (const std::string& pattern : recipe.devices) {
        const Names found = host.glob(pattern);
        if (found.empty()) {
            offer.lack = "there is no " + pattern;
            return offer;
        }
        append(offer.devices, found);
    }
    const bool from_stack = feature.netstack && !netstack.empty();
    if (from_stack) {
        recipe.search = {netstack + "/lib", netstack + "/lib64", netstack};
        recipe.search_only = true;
    }
    for (const std::string& pattern : recipe.search) {
        append(offer.directories, host.glob(pattern));
    }
    for (const Names& names : recipe.libraries) {
        if (!find_library(host, names, true, !recipe.search_only, offer)) {
            offer.lack = fmt::format("{} has no {}", from_stack ? netstack : "the host", names[0]);
            return offer;
        }
    }
    if (!offer.libraries.empty()) {
        // The rest come from the same installation, if it has them.
        const std::string directory = directory_of(offer.libraries[0].file.path);
        if (!contains(host.system_directories(), directory)) {
            offer.directories.insert(offer.directories.begin(), directory);
        }
        fill_in(recipe, "{libdir}", directory);
        fill_in(recipe, "{prefix}", directory.substr(0, directory.rfind("/lib")));
    }
    if (whole) {
        for (const Names& names : recipe.optional_libraries) {
            find_library(host, names, false, !recipe.search_only, offer);
        }
        for (const std::string& pattern : recipe.optional_devices) {
            append(offer.devices, host.glob(pattern));
        }
    }
    return offer;
}

std::string find_netstack(Tree& host, Catalogue& catalogue, const Annotations& annotations) {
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
    Names known;
    for (const std::string& base : choice->recipe.search) {
        for (const std::string& path : host.glob(fmt::format("{}/{}/*/*", base, machine::name))) {
            const std::string its_version = file_name_of(directory_of(path));
            if ((version.empty() || version == "latest" || version == its_version) &&
                (name.empty() || name == file_name_of(path))) {
                return path;
            }
            known.push_back(fmt::format("{} {}", its_version, quote(file_name_of(path))));
        }
    }
    throw Error(
        fmt::format("this site has no network stack of version {} and name {}",
                    version.empty() ? "any" : quote(version), name.empty() ? "any" : quote(name)),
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

CdiOffer find_cdi(Tree& host, const Feature& feature) {
    CdiOffer offer;
    if (feature.cdi.empty()) {
        return offer;
    }
    const std::string kind = feature.cdi.substr(0, feature.cdi.find('='));
    for (const char* pattern : {"/etc/cdi/*", "/var/run/cdi/*"}) {
        for (const std::string& path : host.glob(pattern)) {
            const bool is_spec = path.ends_with(".json") || path.ends_with(".yaml");
            const std::string text = is_spec ? host.read(path).value_or("") : "";
            if (contains(cdi_values(text, "kind"), kind)) {
                const std::string fault = cdi_fault(host, text, feature);
                offer = {fault.empty(), fault.empty() ? "" : fmt::format("{} {}", path, fault)};
            }
        }
    }
    return offer;
}

}  // namespace brolga::hooks
