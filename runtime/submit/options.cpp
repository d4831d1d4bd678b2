#include "runtime/submit/options.hpp"

#include <fmt/core.h>

#include <filesystem>

#include "base/error.hpp"
#include "base/log.hpp"
#include "base/text.hpp"
#include "edf/template.hpp"
#include "edf/values.hpp"
#include "runtime/common/mounts.hpp"
#include "runtime/common/unshare.hpp"

namespace brolga::runtime {

namespace {

namespace fs = std::filesystem;
using Kind = edf::Mount::Kind;

constexpr const char* mounts_option = "--container-mounts";

/// Whatever the order of the options, what --container-mounts says has the last word.
void add_implied_mount(Mounts& mounts, edf::Mount mount) {
    const auto first_explicit = std::find_if(mounts.begin(), mounts.end(), [](const auto& each) {
        return each.origin.file == mounts_option;
    });
    mounts.insert(first_explicit, std::move(mount));
}

void mount_home(Mounts& mounts, bool wanted, const edf::Context& context,
                const edf::Origin& origin) {
    const std::string home = edf::escape(edf::tidy_path(value_or(context.variables, "HOME")));
    if (!home.starts_with('/') || home == "/") {
        if (wanted) {
            throw Error(origin.file + " needs HOME, which is not set");
        }
        return;
    }
    std::erase_if(mounts, [&](const edf::Mount& mount) {
        const bool is_home = mount.source == home && mount.target == home;
        return mount.origin.file == mount_home_option || mount.has_flag(automatic_flag) ||
               (is_home && mount.origin.file != mounts_option);
    });
    add_implied_mount(mounts,
                      wanted ? edf::Mount{Kind::bind, home, home, {}, origin}
                             : edf::Mount{Kind::umount, "umount", home, {automatic_flag}, origin});
}

/// Pyxis reads a relative path in the container from its root.
std::string from_root(const std::string& path) {
    const bool is_relative = !path.empty() && !path.starts_with('/') && !path.starts_with('~');
    return is_relative ? fs::path("/" + path).lexically_normal().string() : path;
}

/// The same for the target in SOURCE[:TARGET[:FLAGS]].
std::string with_target_from_root(const std::string& mount) {
    std::vector<std::string> fields = split(mount, ':', true);
    const bool is_short = fields.size() == 1;
    const std::string target = fields[is_short ? 0 : 1];
    const std::string rest = fs::path(target + "/").lexically_normal();
    const bool leaves_root = rest.starts_with("..") && (rest.size() == 2 || rest[2] == '/');
    // "." and "../data" on their own would mean nothing there, so they keep the host's path.
    if (!target.starts_with('.') || (is_short && (leaves_root || rest == "."))) {
        return mount;
    }
    if (leaves_root) {
        throw Error(fmt::format("{}: the target {} lies outside the container", mounts_option,
                                quote(target)),
                    "start it with \"/\"");
    }
    fields.resize(std::max<size_t>(fields.size(), 2));
    fields[1] = from_root(target);
    return joined(fields, ":");
}

std::vector<std::string> list_in(const Option& option) {
    if (option.value.empty()) {
        throw Error("--" + option.name + " is empty", "give it a value, or leave it out");
    }
    return split(option.value, ',');
}

void set_name(Request& request, const std::string& text) {
    const size_t colon = std::min(text.find(':'), text.size());
    check_container_name(request.name = text.substr(0, colon));
    request.name_flag =
        colon + 1 < text.size() ? parse_name_flag(text.substr(colon + 1)) : NameFlag::automatic;
}

void unshare(Request& request, const Option& option, const edf::Origin& origin) {
    if (request.pod) {
        throw Error("--container-unshare cannot be used with a pod",
                    "leave it out: a pod's containers meet in the host's namespaces");
    }
    const int added = parse_namespaces(joined(list_in(option), ",")) & ~request.unshared;
    request.unshared |= added;
    if ((added & CLONE_NEWIPC) != 0) {
        add_implied_mount(request.environment.mounts,
                          {Kind::tmpfs, "tmpfs", "/dev/shm", {}, origin});
    }
}

void apply_option(Request& request, const Option& option, const edf::Context& context) {
    edf::Environment& environment = request.environment;
    const edf::Origin origin{.file = "--" + option.name};
    const bool on = !option.name.starts_with("no-");
    const std::string name = on ? option.name : option.name.substr(3);
    if (name == "container-image") {
        edf::set_image(environment, option.value, context, origin);
    } else if (name == "container-mounts") {
        for (const std::string& mount : list_in(option)) {
            edf::add_mount(environment, with_target_from_root(mount), context, origin);
        }
    } else if (name == "container-workdir") {
        edf::set_workdir(environment, from_root(option.value), origin);
    } else if (name == "container-env") {
        for (const std::string& variable : list_in(option)) {
            if (const size_t equals = variable.find('='); equals != std::string::npos) {
                throw Error(fmt::format("--container-env takes only names, but {} has a value",
                                        quote(variable.substr(0, equals))),
                            "export the variable first, or use --export=ALL,NAME=VALUE");
            }
            if (const auto own = context.variables.find(variable); own != context.variables.end()) {
                edf::set_variable(environment, variable, own->second, origin);
            }
        }
    } else if (name == "environment-name" || name == "container-name") {
        set_name(request, option.value);
    } else if (name == "container-unshare") {
        unshare(request, option, origin);
    } else if (name == "pull") {
        set_pull_policy(request, option.value);
    } else if (name == "container-writable" || name == "container-readonly") {
        environment.writable = {name == "container-writable", origin};
    } else if (name == "container-entrypoint") {
        environment.entrypoint = {on, origin};
    } else if (name == "container-entrypoint-log") {
        environment.annotations["com.pyxis.entrypoint_log"] = {"true", origin};
    } else if (name == "container-mount-home") {
        mount_home(environment.mounts, on, context, origin);
    } else if (name == "container-remap-root") {
        request.remap_root = on;
        request.own_ids = !on;
    }
}

}  // namespace

std::optional<std::string> last_value(const std::vector<std::string>& options,
                                      const std::vector<std::string_view>& names) {
    std::optional<std::string> value;
    for (const std::string& text : options) {
        if (const Option option(text); std::count(names.begin(), names.end(), option.name) > 0) {
            value = option.value;
        }
    }
    return value;
}

std::optional<std::string> named_edf(const std::vector<std::string>& options) {
    return last_value(options, {"environment", "edf"});
}

Request apply_options(Request request, const std::vector<std::string>& options,
                      const edf::Context& context, const edf::Site& site) {
    if (const auto name = named_edf(options)) {
        request = request_for(pod::load(*name, context, site));
    } else if (last_value(options, {"container-image"})) {
        request.name.clear();
        request.name_flag = NameFlag::automatic;
        request.pod.reset();
        request.environment.setup.clear();
        request.setup_digests.clear();
    }
    if (last_value(options, {"container-image", "pull"})) {
        request.digest.clear();
    }
    for (const std::string& option : options) {
        apply_option(request, Option(option), context);
    }
    place_roots_home(request.environment.mounts, request.remap_root);
    return request;
}

void refuse_orphan_options(const Request& request, const std::vector<std::string>& options) {
    if (request.environment.image || !request.name.empty()) {
        return;
    }
    for (const std::string& text : options) {
        if (const Option option(text);
            option.name.starts_with("container-") || option.name == "pull") {
            throw Error("--" + option.name + " needs an image",
                        "add --container-image, or --environment with an EDF that names one");
        }
    }
}

void warn_of_enroot_files(const Variables& variables) {
    const std::string base =
        value_or(variables, "XDG_CONFIG_HOME", value_or(variables, "HOME") + "/.config");
    const fs::path directory = value_or(variables, "ENROOT_CONFIG_PATH", base + "/enroot");
    std::error_code absent;
    if (!fs::exists(directory, absent)) {
        return;
    }
    for (const auto& [name, extension] :
         {std::pair("mounts.d", ".fstab"), {"environ.d", ".env"}, {"hooks.d", ".sh"}}) {
        for (const auto& entry : fs::directory_iterator(directory / name, absent)) {
            if (entry.path().extension() == extension) {
                log::warn(fmt::format("Enroot's {} has no effect; say it in options or in an EDF",
                                      quote(entry.path().string())));
            }
        }
    }
}

}  // namespace brolga::runtime
