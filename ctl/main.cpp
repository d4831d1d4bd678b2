#include <fmt/core.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <cstdlib>
#include <filesystem>

#include "base/error.hpp"
#include "base/layout.hpp"
#include "base/log.hpp"
#include "base/text.hpp"
#include "ctl/apptainer/front_end.hpp"
#include "ctl/command.hpp"

namespace brolga::ctl {

std::vector<Subcommand>& subcommands() {
    static std::vector<Subcommand> all;
    return all;
}

namespace {

void add_argument(CLI::App& app, const Argument& argument) {
    if (bool* const* flag = std::get_if<bool*>(&argument.value)) {
        app.add_flag(argument.names, **flag, argument.help);
        return;
    }
    CLI::Option* option = nullptr;
    if (std::string* const* text = std::get_if<std::string*>(&argument.value)) {
        option = app.add_option(argument.names, **text, argument.help);
    } else {
        option = app.add_option(argument.names, *std::get<2>(argument.value), argument.help);
        option->allow_extra_args(option->get_positional());
    }
    option->type_name(argument.value_name)->required(argument.required);
    if (!argument.choices.empty()) {
        option->check(CLI::IsMember(argument.choices));
    }
}

void add_verbose(CLI::App& app) {
    app.add_flag_callback(
        "-v,--verbose", [] { log::set_verbose(true); },
        "Show what is being done, Podman's command line and phase timings");
}

/// sarusctl has these too, so that its command lines work.
void add_global_options(CLI::App& app, std::string& store, bool& profile) {
    app.add_option("--parallax-imagestore", store, "Use this store, as EDF_IMAGESTORE does")
        ->type_name("DIR");
    app.add_flag("--profile", profile, "As --verbose, and show the time that the command took");
}

void choose_store(const std::string& directory) {
    if (directory.empty()) {
        throw UsageError("--parallax-imagestore needs a directory");
    }
    setenv("EDF_IMAGESTORE", std::filesystem::absolute(directory).c_str(), 1);
}

void add_subcommand(CLI::App& parent, const Subcommand& subcommand) {
    CLI::App& app = *parent.add_subcommand(subcommand.name, subcommand.summary);
    app.group(subcommand.group);
    for (const std::string& alias : subcommand.aliases) {
        app.alias(alias);
    }
    for (const Argument& argument : subcommand.arguments) {
        add_argument(app, argument);
    }
    app.prefix_command(subcommand.rest != nullptr);
    if (subcommand.rest == nullptr) {
        add_verbose(app);
    }
    app.footer("Examples:\n  " + joined(subcommand.examples, "\n  "));
}

[[noreturn]] void refuse(const CLI::App& app, const CLI::ParseError& error) {
    if (!app.get_subcommands().empty()) {
        throw UsageError(error.what(), fmt::format("see \"brolga {} --help\"",
                                                   app.get_subcommands()[0]->get_name()));
    }
    std::vector<std::string> names;
    for (const Subcommand& subcommand : subcommands()) {
        names.push_back(subcommand.name);
    }
    const std::vector<std::string> unknown = app.remaining();
    if (unknown.empty()) {
        throw UsageError("no command given", "see \"brolga --help\"");
    }
    const auto meant = closest(unknown[0], names);
    throw UsageError("unknown command or option " + quote(unknown[0]),
                     meant ? "did you mean " + quote(*meant) + "?" : "see \"brolga --help\"");
}

int dispatch(int argc, char** argv) {
    if (argc > 0 && apptainer::is_called_as_apptainer(argv[0])) {
        return apptainer::run_front_end({argv + 1, argv + argc});
    }
    CLI::App app("Preview container environments for Slurm jobs, and manage their images.",
                 "brolga");
    app.set_version_flag("-V,--version", fmt::format("brolga {}", version()));
    app.require_subcommand(1);
    add_verbose(app);
    std::string store;
    bool profile = false;
    add_global_options(app, store, profile);
    std::sort(subcommands().begin(), subcommands().end(), [](const auto& a, const auto& b) {
        return std::tie(a.group, a.name) < std::tie(b.group, b.name);
    });
    for (const Subcommand& subcommand : subcommands()) {
        add_subcommand(app, subcommand);
    }
    app.footer(
        "Examples:\n  brolga validate train.toml\n  brolga run train.toml -- python train.py\n"
        "  srun --environment=train.toml python train.py");

    // "brolga help run" is "brolga run --help".
    std::string help = "--help";
    if ((argc == 2 || argc == 3) && argv[1] == std::string_view("help")) {
        argv[1] = argv[argc - 1];
        argv[argc - 1] = help.data();
    }
    // Words after "--" are the user's own, and CLI11 would reinterpret some, such as "[a,b]".
    char** const end = argv + argc;
    char** const separator = std::find(argv + 1, end, std::string_view("--"));
    try {
        app.parse(static_cast<int>(separator - argv), argv);
    } catch (const CLI::Success& request) {
        return app.exit(request);
    } catch (const CLI::ParseError& error) {
        refuse(app, error);
    }
    const CLI::App& chosen = *app.get_subcommands().at(0);
    const Subcommand& subcommand =
        *std::find_if(subcommands().begin(), subcommands().end(),
                      [&](const Subcommand& each) { return each.name == chosen.get_name(); });
    if (subcommand.rest != nullptr) {
        *subcommand.rest = chosen.remaining();
        const bool is_ours = subcommand.rest->empty() && separator != end;
        subcommand.rest->insert(subcommand.rest->end(), separator + (is_ours ? 1 : 0), end);
    } else if (separator != end) {
        throw UsageError(
            fmt::format("\"brolga {}\" takes no command after \"--\"", subcommand.name),
            "write a file name that starts with \"-\" as \"./-name\"");
    }
    if (app.count("--parallax-imagestore") > 0) {
        choose_store(store);
    }
    log::set_verbose(profile || log::verbose());
    log::PhaseTimer timer;
    const int status = subcommand.run();
    if (profile) {
        timer.finished(subcommand.name);
    }
    return status;
}

}  // namespace
}  // namespace brolga::ctl

int main(int argc, char** argv) {
    return brolga::guarded_main([&] { return brolga::ctl::dispatch(argc, argv); });
}
