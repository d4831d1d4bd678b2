#include "runtime/common/container.hpp"

#include <cstring>

#include "base/error.hpp"
#include "base/text.hpp"
#include "edf/edf.hpp"
#include "edf/template.hpp"
#include "runtime/keeper/container/start_directory.hpp"

namespace brolga::runtime {

namespace {

/// A hook sets this, followed by a name, to the task variable that is that name's default.
constexpr std::string_view task_default_prefix = "BROLGA_TASK_DEFAULT_";

std::string pack_mounts(const Mounts& mounts) {
    wire::Words words;
    for (const edf::Mount& mount : mounts) {
        words.insert(words.end(), {std::to_string(static_cast<int>(mount.kind)), mount.source,
                                   mount.target, joined(mount.flags, "+")});
    }
    return wire::pack(words);
}

Mounts unpack_mounts(std::string_view bytes) {
    const wire::Words words = join::unpack_words(bytes);
    Mounts mounts;
    for (size_t at = 0; at + 4 <= words.size(); at += 4) {
        mounts.push_back({static_cast<edf::Mount::Kind>(parse_number<int>(words[at]).value_or(0)),
                          words[at + 1], words[at + 2], split(words[at + 3], '+')});
    }
    return mounts;
}

std::string pack_images(const std::vector<parallax::Image>& images) {
    wire::Words words;
    for (const parallax::Image& image : images) {
        words.insert(words.end(), {image.name, image.digest, image.path});
    }
    return wire::pack(words);
}

std::vector<parallax::Image> unpack_images(std::string_view bytes) {
    const wire::Words words = join::unpack_words(bytes);
    std::vector<parallax::Image> images;
    for (size_t at = 0; at + 3 <= words.size(); at += 3) {
        images.push_back({.name = words[at], .digest = words[at + 1], .path = words[at + 2]});
    }
    return images;
}

/// An image's PMIx rarely matches the host's: it may lack munge, and its shared memory may have
/// another layout. These two settings work between any releases.
void add_pmix_defaults(Variables& variables, const edf::Environment& resolved) {
    const auto offer = [&](const char* name, const char* value, const char* servers) {
        if (!resolved.env.contains(name) &&
            value_or(variables, servers).find(value) != std::string::npos) {
            variables.emplace(name, value);
        }
    };
    offer("PMIX_MCA_psec", "native", "PMIX_SECURITY_MODE");
    offer("PMIX_MCA_gds", "hash", "PMIX_GDS_MODULE");
}

/// Where the container would supply or drop a variable, what --export gave it wins. Elsewhere Slurm
/// has already put what a bare step gets.
void keep_exported_values(Variables& variables, const edf::Environment& resolved,
                          const Variables& job, const Variables& image) {
    for (const auto& [carrier, value] : job) {
        if (!carrier.starts_with(join::exported_prefix)) {
            continue;
        }
        const std::string name = carrier.substr(std::strlen(join::exported_prefix));
        const auto edfs = resolved.env.find(name);
        const bool in_edf = edfs != resolved.env.end();
        const bool is_containers =
            in_edf || image.contains(name) || name == "PATH" || !variables.contains(name);
        if (is_containers && !(in_edf && edfs->second.origin.locked) &&
            !(edf::belongs_to_slurm(name) && job.contains(name))) {
            variables[name] = value;
        }
    }
}

void keep_script_changes(Variables& variables, const Variables& job) {
    for (const std::string& entry : split(value_or(job, join::script_names_variable), ' ')) {
        const bool was_unset = entry[0] == '-';
        const std::string name = entry.substr(was_unset ? 1 : 0);
        if (job.contains(join::exported_prefix + name)) {
            continue;
        }
        const auto carried = job.find(join::script_value_prefix + name);
        const auto own = carried != job.end() ? carried : job.find(name);
        // What the script unset and the step has again is Slurm's doing, as a task's GPUs are.
        if (own != job.end() && !(was_unset && edf::is_loader_variable(name))) {
            variables[name] = own->second;
        } else if (was_unset) {
            variables.erase(name);
        }
    }
}

}  // namespace

std::string pack_container(const Container& container) {
    const parallax::ImageConfig& config = container.image.config;
    return wire::pack({"container",
                       std::to_string(container.anchor),
                       std::to_string(container.keeper),
                       container.directory,
                       container.root,
                       container.request,
                       container.image.name,
                       container.image.digest,
                       join::pack_variables(config.env),
                       wire::pack(config.entrypoint),
                       wire::pack(config.command),
                       config.workdir,
                       wire::pack(config.launcher),
                       pack_mounts(container.mounts),
                       join::pack_changes(container.additions),
                       "",  // unused
                       join::pack_variables(container.variables),
                       container.working_directory,
                       container.image.path,
                       pack_images(container.companion_images)});
}

Container unpack_container(std::string_view bytes) {
    const wire::Words words = join::unpack_words(bytes);
    join::expect(words, "container", 17);
    return {.anchor = parse_number<pid_t>(words[1]).value_or(-1),
            .keeper = parse_number<pid_t>(words[2]).value_or(-1),
            .directory = words[3],
            .root = words[4],
            .request = words[5],
            .image = {.name = words[6],
                      .digest = words[7],
                      // A container that release 0.1.0 started does not say.
                      .path = words.size() > 18 ? words[18] : "",
                      .config = {.env = join::unpack_variables(words[8]),
                                 .entrypoint = join::unpack_words(words[9]),
                                 .command = join::unpack_words(words[10]),
                                 .workdir = words[11],
                                 .launcher = join::unpack_words(words[12])}},
            .mounts = unpack_mounts(words[13]),
            .additions = join::unpack_changes(words[14]),
            .variables = join::unpack_variables(words[16]),
            .working_directory = words[17],
            .companion_images =
                words.size() > 19 ? unpack_images(words[19]) : std::vector<parallax::Image>()};
}

Variables starting_variables(const edf::Environment& resolved, const Variables& job,
                             const parallax::Image& image) {
    Variables variables = edf::container_variables(resolved, job, image.config.env);
    for (const char* name :
         {join::save_variable, join::broadcast_variable, join::prolog_variable}) {
        variables.erase(name);
    }
    if (const auto own = join::without_batch_guard(variables)) {
        variables[join::batch_guard_variable] = *own;
    } else {
        variables.erase(join::batch_guard_variable);
    }
    keep_exported_values(variables, resolved, job, image.config.env);
    std::erase_if(variables,
                  [](const auto& entry) { return entry.first.starts_with(join::pyxis_prefix); });
    if (resolved.image) {
        add_pmix_defaults(variables, resolved);
        variables["BROLGA_IMAGE"] = image.name;
        variables["BROLGA_IMAGE_DIGEST"] = image.digest;
    }
    return variables;
}

hooks::PlannedContainer describe_for_hooks(const edf::Environment& resolved, const edf::Site& site,
                                           Variables variables) {
    hooks::PlannedContainer launch{.site_directory = site.directory,
                                   .variables = std::move(variables)};
    launch.site_hooks_directories = site.podman.hooks_dirs;
    for (const auto& [key, setting] : resolved.annotations) {
        launch.annotations[key] = setting.value;
    }
    for (const auto& device : resolved.devices) {
        launch.devices.push_back(device.value);
    }
    for (const auto& [name, setting] : resolved.env) {
        launch.user_variables.push_back(name);
    }
    return launch;
}

join::Ticket make_ticket(const edf::Environment& resolved, const join::Step& step,
                         const Container& container) {
    join::Ticket ticket{.pid = container.anchor};
    // One ticket serves all tasks, so what differs between them stays a placeholder.
    Variables job = step.variables;
    for (auto& [name, value] : job) {
        if (edf::is_task_variable(name)) {
            value = join::placeholder(name);
            ticket.placeholders.push_back(name);
        }
    }
    Variables variables = starting_variables(resolved, job, container.image);
    container.additions.apply_to(variables);
    for (const auto& [name, source] : container.additions.set) {
        if (name.starts_with(task_default_prefix)) {
            variables.erase(name);
            variables.emplace(name.substr(task_default_prefix.size()), join::placeholder(source));
            ticket.placeholders.push_back(source);
        }
    }
    keep_script_changes(variables, job);
    if (resolved.image) {
        ticket.directory = choose_directory(resolved, step, container);
        variables["PWD"] = ticket.directory;
    } else if (resolved.workdir) {
        variables["PWD"] = ticket.directory = resolved.workdir->value;
    }
    ticket.changes = join::Changes::between(job, variables);
    return ticket;
}

}  // namespace brolga::runtime
