#include <algorithm>

#include "base/process.hpp"
#include "base/text.hpp"
#include "edf/annotations.hpp"
#include "edf/edf.hpp"
#include "edf/policy.hpp"
#include "edf/template.hpp"
#include "edf/values.hpp"

namespace brolga::edf {

namespace {

/// These name locales and libraries of the host, which the image lacks or has its own of.
bool stays_on_host(std::string_view name) {
    return name == "LANG" || name == "LANGUAGE" || name.starts_with("LC_") ||
           is_loader_variable(name);
}

std::string with_system_directories(const std::string& path) {
    std::vector<std::string> directories = split(path, ':');
    for (const std::string& directory : split(system_path, ':')) {
        if (std::find(directories.begin(), directories.end(), directory) == directories.end()) {
            directories.push_back(directory);
        }
    }
    return joined(directories, ":");
}

bool differs_between_tasks(const std::string& value) {
    const std::vector<Piece> used = variables_in(parse_template(value));
    return std::any_of(used.begin(), used.end(),
                       [](const Piece& variable) { return is_task_variable(variable.text); });
}

std::string expand_image(const std::string& image, const Variables& job) {
    std::string text = expand(image, job, {});
    verify_image(escape(text));
    return text;
}

void resolve_mount(Mount& mount, const Variables& job) {
    Mount plain = mount;
    plain.source = escape(mount.source = tidy_path(expand(mount.source, job, {})));
    plain.target = escape(mount.target = tidy_path(expand(mount.target, job, {})));
    verify_mount(plain);
    // A user namespace may not bind a directory without the mounts below it.
    std::replace(mount.flags.begin(), mount.flags.end(), std::string("bind"), std::string("rbind"));
}

}  // namespace

std::string resolve_image(const Environment& environment, const Site& site, const Variables& job) {
    std::string image;
    if (environment.image) {
        Faults faults;
        faults.attempt(environment.image->origin, [&] {
            image = expand_image(environment.image->value, job);
            enforce_image(image, site);
        });
        faults.raise();
    }
    // The user's own registries.conf could complete a short name with any registry.
    return site.policy.allowed_registries.empty() ? image : qualified_image(image);
}

std::optional<std::string> submitted_image(const Environment& environment, const Site& site) {
    if (!environment.image || !settled(environment.image->value)) {
        return std::nullopt;
    }
    return resolve_image(environment, site, {});
}

Environment preview(Environment environment) {
    if (environment.image) {
        environment.image->value = display(environment.image->value);
    }
    if (environment.workdir) {
        environment.workdir->value = tidy_path(display(environment.workdir->value));
        if (environment.workdir->value.empty()) {
            environment.workdir.reset();
        }
    }
    for (Mount& mount : environment.mounts) {
        mount.source = display(mount.source);
        mount.target = display(mount.target);
    }
    for (auto& device : environment.devices) {
        device.value = display(device.value);
    }
    for (Table* table : {&environment.env, &environment.annotations}) {
        for (auto& entry : *table) {
            entry.second.value = display(entry.second.value);
        }
    }
    return environment;
}

Environment resolve(Environment environment, const Variables& job, const Variables& image) {
    Faults faults;
    if (auto& setting = environment.image) {
        faults.attempt(setting->origin,
                       [&] { setting->value = expand_image(setting->value, job); });
    }
    if (auto& setting = environment.workdir) {
        faults.attempt(setting->origin, [&] {
            const std::string path = expand(setting->value, job, image);
            if (path.empty()) {
                setting.reset();
                return;
            }
            verify_path(escape(path), "workdir");
            setting->value = tidy_path(path);
        });
    }
    for (Mount& mount : environment.mounts) {
        faults.attempt(mount.origin, [&] { resolve_mount(mount, job); });
    }
    for (auto& device : environment.devices) {
        faults.attempt(device.origin, [&] {
            device.value = expand(device.value, job, {});
            verify_device(escape(device.value));
        });
    }
    for (auto& entry : environment.annotations) {
        auto& setting = entry.second;
        faults.attempt(setting.origin, [&] { setting.value = expand(setting.value, job, {}); });
    }
    for (auto& entry : environment.env) {
        auto& setting = entry.second;
        faults.attempt(setting.origin, [&] {
            if (differs_between_tasks(setting.value)) {
                environment.task_env[entry.first] = setting.value;
            }
            setting.value = expand(setting.value, job, image);
        });
        const auto key = annotation_of_variable(entry.first);
        if (key && !setting.value.empty() &&
            find_annotation(environment.annotations, *key) == nullptr) {
            environment.annotations[*key] = setting;
        }
    }
    faults.raise();
    return environment;
}

bool is_loader_variable(std::string_view name) {
    return name == "LD_LIBRARY_PATH" || name == "LD_PRELOAD" || name == "LD_AUDIT";
}

Variables container_variables(const Environment& resolved, const Variables& job,
                              const Variables& image) {
    Variables result = job;
    if (resolved.image) {
        std::erase_if(result, [](const auto& entry) { return stays_on_host(entry.first); });
        result["PATH"] = with_system_directories(value_or(job, "PATH"));
    }
    const auto is_slurms = [&](const std::string& name) {
        return belongs_to_slurm(name) && job.contains(name);
    };
    for (const auto& [name, value] : image) {
        if (!is_slurms(name) && !is_user_variable(name)) {
            result[name] = value;
        }
    }
    for (const auto& [name, setting] : resolved.env) {
        if (is_slurms(name)) {
            continue;
        }
        const auto own = resolved.task_env.find(name);
        result[name] =
            own == resolved.task_env.end() ? setting.value : expand(own->second, job, image);
        if (result[name].empty()) {
            result.erase(name);
        }
    }
    return result;
}

}  // namespace brolga::edf
