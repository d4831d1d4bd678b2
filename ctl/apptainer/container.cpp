// Apptainer's exec and run, as an environment of Brolga's.

#include <sched.h>

#include <filesystem>

#include "base/error.hpp"
#include "base/log.hpp"
#include "ctl/apptainer/front_end.hpp"
#include "ctl/apptainer/image_reference.hpp"
#include "ctl/apptainer/pid_namespace.hpp"
#include "ctl/environments/run_here.hpp"
#include "edf/edf.hpp"
#include "edf/template.hpp"
#include "edf/values.hpp"
#include "runtime/command/foreground.hpp"
#include "runtime/common/account.hpp"
#include "runtime/keeper/mounts/unasked.hpp"

namespace brolga::ctl::apptainer {

namespace {

namespace fs = std::filesystem;

/// Also restores the variables with which the image was pulled, since the site's defaults may need
/// them as much as the store does.
void set_image(runtime::Request& request, const std::string& image, edf::Context& context) {
    auto source = source_of_uri(image);
    if (auto reference = source ? std::nullopt : read_reference(image)) {
        source = reference->source;
        request.digest = reference->digest;
        request.store_variables = reference->store_variables;
        context.variables.merge(reference->store_variables);
    }
    edf::set_image(request.environment, source.value_or(fs::absolute(image)), context, {image});
}

void set_variables(edf::Environment& environment, Variables wanted, Variables& hosts) {
    std::erase_if(hosts, [](const auto& entry) { return sets_container_variable(entry.first); });
    if (wanted.erase("HOME") > 0) {
        log::warn("APPTAINERENV_HOME is ignored, as it is by Apptainer; use --home");
    }
    const std::string before = value_or(wanted, "PREPEND_PATH");
    const std::string after = value_or(wanted, "APPEND_PATH");
    wanted.erase("PREPEND_PATH");
    wanted.erase("APPEND_PATH");
    if (!wanted.contains("PATH") && !(before + after).empty()) {
        const std::string path = edf::escape(before.empty() ? "" : before + ":") + "${PATH}" +
                                 edf::escape(after.empty() ? "" : ":" + after);
        environment.env["PATH"] = {edf::substitute(path, hosts, edf::Scope::host_and_image),
                                   {"APPTAINERENV_PREPEND_PATH or APPTAINERENV_APPEND_PATH"}};
    }
    for (const auto& [name, value] : wanted) {
        edf::set_variable(environment, name, value, {"APPTAINERENV_" + name});
        // The job's value would win.
        if (edf::belongs_to_slurm(name)) {
            hosts.erase(name);
        }
    }
}

Bind home_of(const CommandLine& line, const edf::Context& context) {
    const std::string given = line.home.empty() ? context.variables.at("HOME") : line.home;
    const size_t colon = line.home.find(':');
    const std::string source = fs::absolute(given.substr(0, colon));
    return {source, colon == std::string::npos ? source : given.substr(colon + 1)};
}

void set_mounts(edf::Environment& environment, const CommandLine& line, const Bind& home,
                const edf::Site& site) {
    const auto add_default = [&](const std::string& path) {
        std::error_code absent;
        if (path != "/" && fs::is_directory(path, absent) &&
            !runtime::refusal_to_mount(path, site)) {
            add_bind(environment, path, path, false, "apptainer");
        }
    };
    if (!line.contain) {
        add_default("/tmp");
        add_default("/var/tmp");
    }
    if (!line.home.empty()) {
        if (!line.no_home) {
            add_bind(environment, home.source, home.target, false, "--home");
        }
        edf::set_variable(environment, "HOME", home.target, {"--home"});
    } else if (!line.contain && !line.no_home) {
        add_default(home.source);
    }
    for (const Bind& bind : line.binds) {
        add_bind(environment, bind.source, bind.target, bind.read_only, "--bind");
    }
}

/// Takes away Brolga's automatic mounts, but nothing that the user or the site has asked for.
void contain(runtime::Request& request, const edf::Context& context, const edf::Site& site) {
    const runtime::Mounts asked =
        edf::preview(edf::apply_site(request.environment, site, context)).mounts;
    const join::Step step{.variables = context.variables, .directory = context.directory};
    auto& mounts = request.environment.mounts;
    for (const edf::Mount& mount : runtime::unasked_mounts(step, asked, site)) {
        if (mount.kind == edf::Mount::Kind::bind && !runtime::is_under_mount(mount.source, asked)) {
            mounts.insert(
                mounts.begin(),
                {edf::Mount::Kind::umount, "umount", edf::escape(mount.source), {}, {"--contain"}});
        }
    }
}

/// What --cleanenv leaves of the host's variables.
bool is_always_passed(const std::string& name) {
    return name == "HOME" || name == "PATH" || name == "TERM" || name.ends_with("_proxy") ||
           name.ends_with("_PROXY");
}

bool names_locale(const std::string& name) {
    return name == "LANG" || name == "LANGUAGE" || name.starts_with("LC_");
}

Variables task_variables(const CommandLine& line, const runtime::Container& container,
                         const edf::Table& defined, const Variables& hosts) {
    Variables variables = container.variables;
    std::erase_if(variables, [&](const auto& entry) {
        const std::string& name = entry.first;
        return line.clean_variables && hosts.contains(name) && !is_always_passed(name) &&
               !defined.contains(name) && !container.image.config.env.contains(name) &&
               !container.additions.set.contains(name);
    });
    // A job's locale stays on the host, but Apptainer passes it on.
    for (const auto& [name, value] : hosts) {
        if (names_locale(name) && !line.clean_variables && !defined.contains(name)) {
            variables.emplace(name, value);
        }
    }
    // In an environment, an empty value unsets its variable.
    for (const auto& [name, value] : line.variables) {
        if (value.empty() && defined.contains(name)) {
            variables.emplace(name, "");
        }
    }
    return variables;
}

std::vector<std::string> command_for(const CommandLine& line, const parallax::ImageConfig& image) {
    if (line.verb == CommandLine::Verb::exec) {
        return line.command;
    }
    // Arguments replace an OCI image's command, but are passed to a SIF's run script.
    const bool keeps_command =
        line.command.empty() ||
        image.command == std::vector<std::string>{"/.singularity.d/runscript"};
    std::vector<std::string> command = image.entrypoint;
    std::erase(command, "");
    if (keeps_command) {
        command.insert(command.end(), image.command.begin(), image.command.end());
    }
    command.insert(command.end(), line.command.begin(), line.command.end());
    if (command.empty()) {
        throw Error("the image has no entrypoint or command to run", "name a command");
    }
    return command;
}

}  // namespace

int run_container(const CommandLine& line) {
    edf::Context context = edf::current_context();
    const edf::Site site = edf::load_site(edf::default_site_directory(context.variables));
    runtime::Request request;
    set_image(request, line.image, context);
    if (value_or(context.variables, "HOME").empty() || !context.variables.contains("USER")) {
        const runtime::Account account = runtime::own_account();
        context.variables["HOME"] = value_or(context.variables, "HOME", account.home);
        context.variables.emplace("USER", account.name);
    }
    edf::Environment& environment = request.environment;
    const Bind home = home_of(line, context);
    set_variables(environment, line.variables, context.variables);
    set_mounts(environment, line, home, site);
    if (line.contain) {
        contain(request, context, site);
    }
    if (line.contain || !line.directory.empty()) {
        edf::set_workdir(environment, line.directory.empty() ? home.target : line.directory,
                         {"--pwd"});
    }
    environment.writable = {line.writable, {"apptainer"}};
    request.unshared = (line.own_ipc ? CLONE_NEWIPC : 0) | (line.no_network ? CLONE_NEWNET : 0);
    if (line.gpus) {
        environment.annotations["nvidia.enabled"] = {"auto", {"--nv"}};
    }

    const join::Step step = checked_step(request, context, site);
    runtime::ForegroundContainer running(
        {.step = step, .request = request, .command = line.command});
    const runtime::Container& container = running.container();
    const std::vector<std::string> command = command_for(line, container.image.config);
    const join::Ticket entrance = entrance_from_here(container, environment, context);
    Variables variables = task_variables(
        line, container, edf::apply_site(environment, site, context).env, context.variables);
    variables["PWD"] = entrance.directory;
    Process task = fork_process([&] {
        join::enter(entrance);
        return line.own_pids ? execute_with_own_pids(command, variables)
                             : execute(command, variables);
    });
    return finish(running, runtime::wait_in_foreground(task));
}

}  // namespace brolga::ctl::apptainer
