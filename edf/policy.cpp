#include "edf/policy.hpp"

#include <fmt/core.h>
#include <fnmatch.h>

#include <algorithm>
#include <filesystem>

#include "base/text.hpp"
#include "edf/annotations.hpp"
#include "edf/edf.hpp"
#include "edf/layer.hpp"
#include "edf/template.hpp"
#include "edf/values.hpp"

namespace brolga::edf {

namespace {

namespace fs = std::filesystem;
using Text = Setting<std::string>;

bool matches(const std::vector<std::string>& patterns, const std::string& name) {
    return std::any_of(patterns.begin(), patterns.end(), [&](const std::string& pattern) {
        return fnmatch(pattern.c_str(), name.c_str(), 0) == 0;
    });
}

bool is_locked_annotation(const Site& site, std::string_view key) {
    const std::vector<std::string> keys = spellings(key);
    return std::any_of(keys.begin(), keys.end(), [&](const std::string& each) {
        return matches(site.policy.locked_annotations, each);
    });
}

void refuse_override(const std::string& what, const Text& users, const Text* sites,
                     Faults& faults) {
    if (users.origin.from_site || (sites != nullptr && sites->value == users.value)) {
        return;
    }
    faults.add(users.origin, "this site does not let an EDF change " + what,
               sites == nullptr ? "remove it"
                                : fmt::format("remove it; {} sets it to {}",
                                              sites->origin.to_string(), brief(sites->value)));
}

bool is_locked_target(const std::string& target, const Site& site) {
    const std::string path = fs::path(target).lexically_normal();
    const auto& locked = site.policy.locked_mounts;
    return std::any_of(locked.begin(), locked.end(),
                       [&](const std::string& each) { return is_within(path, tidy_path(each)); });
}

bool allows_repository(const std::string& entry, const std::string& repository) {
    const size_t slash = std::min(entry.find('/'), entry.size());
    const size_t end = repository.find('/');
    const std::string host = repository.substr(0, end);
    const std::string path = repository.substr(end);
    // Nothing that a URL would read as the end of the host, or as a step back up the path.
    const bool plain = host.find_first_of("?\\%") == std::string::npos &&
                       path.find("..") == std::string::npos && path.find('%') == std::string::npos;
    return plain && is_within(path, entry.substr(slash)) &&
           (strcasecmp(entry.substr(0, slash).c_str(), host.c_str()) == 0 ||
            fnmatch(entry.substr(0, slash).c_str(), host.c_str(), FNM_CASEFOLD) == 0);
}

bool runs_only_site_images(const Site& site) {
    return site.policy.require_site_images || site.policy.require_verified_images;
}

/// [setup] makes an image, and a SquashFS file that is mounted on /usr is as good as one.
void refuse_own_images(const Environment& environment, const Site& site) {
    Faults faults;
    if (!environment.setup.empty() && runs_only_site_images(site)) {
        faults.add(environment.setup[0].origin,
                   "this site runs only images from its own stores, so [setup] cannot make one",
                   "remove the table, or ask an administrator to add such an image");
    }
    for (const Mount& mount : environment.mounts) {
        if (mount.kind == Mount::Kind::squashfs && runs_only_site_images(site)) {
            faults.add(mount.origin,
                       "this site runs only images from its own stores, so it does not mount the "
                       "SquashFS file " +
                           brief(mount.source),
                       "remove the entry, or ask an administrator for a default mount");
        }
    }
    faults.raise();
}

std::string real_path(const std::string& path) {
    std::error_code failure;
    const fs::path real = fs::weakly_canonical(path, failure);
    return failure ? fs::path(path).lexically_normal() : real;
}

/// The site's defaults for this user. One that needs a variable that the user lacks is left out if
/// it is a mount marked "nofail".
Environment site_defaults(const Site& site, const Context& context, Faults& faults) {
    Layer defaults = site.defaults;
    std::erase_if(defaults.mounts, [&](const Text& mount) {
        const std::vector<Piece> used = variables_in(parse_template(mount.value));
        const std::vector<std::string> fields = split_template(mount.value, ':');
        return fields.size() == 3 && fields[2].find("nofail") != std::string::npos &&
               std::any_of(used.begin(), used.end(), [&](const Piece& variable) {
                   return !variable.has_fallback() && !is_job_variable(variable.text) &&
                          !context.variables.contains(variable.text);
               });
    });
    return build(defaults, context, faults);
}

void lay_mounts_under(std::vector<Mount>& mounts, const std::vector<Mount>& defaults,
                      const Site& site) {
    std::vector<Mount> under;
    for (const Mount& mount : defaults) {
        const auto replaces = [&](const Mount& other) {
            return other.target == mount.target && !other.origin.from_site;
        };
        if (is_locked_target(mount.target, site)) {
            // Last, so that a mount on a directory above cannot cover it.
            mounts.push_back(mount);
        } else if (std::none_of(mounts.begin(), mounts.end(), replaces)) {
            under.push_back(mount);
        }
    }
    mounts.insert(mounts.begin(), under.begin(), under.end());
}

}  // namespace

void enforce_locks(const Environment& environment, const Site& site, Faults& faults) {
    const auto check_annotation = [&](const std::string& key, const Text& setting) {
        if (is_locked_annotation(site, key)) {
            refuse_override("the annotation " + brief(key), setting,
                            find_annotation(site.defaults.annotations, key), faults);
        }
    };
    for (const auto& [key, setting] : environment.annotations) {
        check_annotation(key, setting);
    }
    for (const auto& [name, setting] : environment.env) {
        if (matches(site.policy.locked_env, name)) {
            const auto sites = site.defaults.env.find(name);
            refuse_override("the variable " + brief(name), setting,
                            sites == site.defaults.env.end() ? nullptr : &sites->second, faults);
        }
        if (const auto key = annotation_of_variable(name)) {
            check_annotation(*key, setting);
        }
    }
}

void enforce_image(const std::string& image, const Site& site) {
    const auto& allowed = site.policy.allowed_registries;
    const auto repository = image_repository(image);
    const std::string choice = allowed.empty() ? "a registry" : joined(allowed, ", ");
    if (!repository && !image.starts_with("sha256:") && runs_only_site_images(site)) {
        throw Error("this site runs only images from its own stores, not " + brief(image),
                    "ask an administrator to add it");
    }
    if (!repository && !site.policy.allow_image_files) {
        throw Error("this site does not allow local images such as " + brief(image),
                    "use an image from " + choice);
    }
    const auto allows = [&](const std::string& entry) {
        return allows_repository(entry, *repository);
    };
    if (repository && !allowed.empty() && std::none_of(allowed.begin(), allowed.end(), allows)) {
        throw Error(fmt::format("this site does not allow the image {}, which is read as {}",
                                brief(image), brief(*repository)),
                    "use an image from " + choice);
    }
}

void enforce_mount_source(const std::string& source, const Origin& origin, const Site& site) {
    const auto& allowed = site.policy.allowed_mount_sources;
    // A default that is made from a variable goes wherever the user points it.
    const auto spells_it_out = [&](const Text& mount) {
        const auto typed = settled(split_template(mount.value, ':')[0]);
        return typed && tidy_path(trim(*typed)) == source;
    };
    if (allowed.empty() ||
        (origin.from_site &&
         std::any_of(site.defaults.mounts.begin(), site.defaults.mounts.end(), spells_it_out))) {
        return;
    }
    const std::string real = real_path(source);
    const auto holds = [&](const std::string& each) { return is_within(real, real_path(each)); };
    if (std::none_of(allowed.begin(), allowed.end(), holds)) {
        throw Error(fmt::format("this site does not allow mounting {}{}", brief(source),
                                real == source ? "" : ", which leads to " + brief(real)),
                    "mounts may come from " + joined(allowed, ", "));
    }
}

void enforce_mount_target(const std::string& target, const Origin& origin, const Site& site) {
    if (!origin.from_site && is_locked_target(target, site)) {
        throw Error("this site does not let an EDF mount at " + brief(target),
                    "choose a target outside " + joined(site.policy.locked_mounts, ", "));
    }
}

Environment apply_site(Environment environment, const Site& site, const Context& context) {
    refuse_own_images(environment, site);
    if (!environment.image) {
        return environment;
    }
    Faults faults;
    enforce_locks(environment, site, faults);
    Environment defaults = site_defaults(site, context, faults);
    faults.raise();

    if (environment.entrypoint.origin.is_default()) {
        environment.entrypoint = defaults.entrypoint;
    }
    lay_mounts_under(environment.mounts, defaults.mounts, site);
    std::erase_if(defaults.devices, [&](const Text& device) {
        return std::any_of(environment.devices.begin(), environment.devices.end(),
                           [&](const Text& other) { return other.value == device.value; });
    });
    environment.devices.insert(environment.devices.begin(), defaults.devices.begin(),
                               defaults.devices.end());
    Table chosen = environment.annotations;
    for (const auto& [name, setting] : environment.env) {
        const auto key = annotation_of_variable(name);
        if (key && !setting.value.empty() && !is_locked_annotation(site, *key)) {
            chosen.emplace(*key, setting);
        }
    }
    for (const auto& entry : defaults.annotations) {
        if (find_annotation(chosen, entry.first) == nullptr) {
            environment.annotations.insert(entry);
        }
    }
    environment.env.merge(defaults.env);
    for (auto& [name, setting] : environment.env) {
        setting.origin.locked = matches(site.policy.locked_env, name);
    }
    return environment;
}

}  // namespace brolga::edf
