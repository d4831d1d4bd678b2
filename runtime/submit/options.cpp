#include "runtime/submit/options.hpp"

#include "base/error.hpp"
#include "base/text.hpp"
#include "edf/template.hpp"
#include "runtime/common/container.hpp"

namespace brolga::runtime {

namespace {

void mount_home(edf::Environment& environment, bool wanted, const edf::Context& context,
                const edf::Origin& origin) {
    const std::string home = value_or(context.variables, "HOME");
    if (!home.starts_with('/')) {
        throw Error(origin.file + " needs HOME, which is not set");
    }
    std::erase_if(environment.mounts, [&](const edf::Mount& mount) {
        return mount.source == edf::escape(home) && mount.target == mount.source;
    });
    environment.mounts.push_back(
        {.kind = wanted ? edf::Mount::Kind::bind : edf::Mount::Kind::umount,
         .source = wanted ? edf::escape(home) : "umount",
         .target = edf::escape(home),
         .origin = origin});
}

void apply_option(Request& request, const Option& option, const edf::Context& context) {
    edf::Environment& environment = request.environment;
    const edf::Origin origin{.file = "--" + option.name};
    const bool on = !option.name.starts_with("no-");
    const std::string name = on ? option.name : option.name.substr(3);
    if (name == "container-image") {
        edf::set_image(environment, option.value, context, origin);
    } else if (name == "container-mounts") {
        for (const std::string& mount : split(option.value, ',')) {
            edf::add_mount(environment, mount, context, origin);
        }
    } else if (name == "container-workdir") {
        edf::set_workdir(environment, option.value, origin);
    } else if (name == "container-env") {
        for (const std::string& variable : split(option.value, ',')) {
            if (const auto own = context.variables.find(variable); own != context.variables.end()) {
                edf::set_variable(environment, variable, own->second, origin);
            }
        }
    } else if (name == "environment-name" || name == "container-name") {
        // Pyxis's ":exec" asks for a running container, which a named one always is here.
        request.name = option.value.ends_with(":exec") || option.value.ends_with(":no_exec")
                           ? option.value.substr(0, option.value.rfind(':'))
                           : option.value;
        check_container_name(request.name);
    } else if (name == "pull") {
        set_pull_policy(request, option.value);
    } else if (name == "container-writable" || name == "container-readonly") {
        environment.writable = {name == "container-writable", origin};
    } else if (name == "container-entrypoint") {
        environment.entrypoint = {on, origin};
    } else if (name == "container-entrypoint-log") {
        environment.annotations["com.pyxis.entrypoint_log"] = {"true", origin};
    } else if (name == "container-mount-home") {
        mount_home(environment, on, context, origin);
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
    // As under Pyxis, "~" then leads to the user's home for root too.
    const auto is_home = [](const edf::Mount& mount) {
        return mount.origin.file == "--container-mount-home";
    };
    auto& mounts = request.environment.mounts;
    const auto is_roots = [&](const edf::Mount& mount) {
        return is_home(mount) && mount.target == roots_home;
    };
    std::erase_if(mounts, is_roots);
    if (const auto home = std::find_if(mounts.begin(), mounts.end(), is_home);
        request.remap_root && home != mounts.end()) {
        edf::Mount again = *home;
        again.target = roots_home;
        mounts.push_back(std::move(again));
    }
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

}  // namespace brolga::runtime
