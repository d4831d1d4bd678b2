#include "ctl/apptainer/front_end.hpp"

#include <fmt/core.h>

#include <filesystem>

#include "base/error.hpp"
#include "base/layout.hpp"
#include "base/log.hpp"
#include "base/process.hpp"
#include "base/text.hpp"
#include "ctl/command.hpp"
#include "ctl/stores.hpp"

namespace brolga::ctl::apptainer {

namespace {

namespace fs = std::filesystem;

constexpr std::array names{"apptainer", "singularity"};

int print_shims() {
    const std::string shims = installed_path("libexec/brolga/shims");
    for (const std::string& directory : split(value_or(current_variables(), "PATH"), ':')) {
        for (const char* name : names) {
            std::error_code absent;
            if (const auto found = find_program(name, directory);
                found && fs::canonical(*found, absent).filename() != "brolga") {
                log::warn(fmt::format(
                    "{} is installed too; whichever directory comes first on PATH is used",
                    quote(*found)));
            }
        }
    }
    fmt::print("{}\n", shims);
    return 0;
}

const Registration registration({
    .name = "shims",
    .group = "Environments",
    .summary = "Print a directory with apptainer and singularity commands for workflow engines",
    .examples = {"export PATH=$PATH:$(brolga shims)"},
    .run = print_shims,
});

}  // namespace

bool is_called_as_apptainer(std::string_view program) {
    return std::count(names.begin(), names.end(), fs::path(program).filename()) > 0;
}

int run_front_end(const std::vector<std::string>& words) {
    const CommandLine line = parse_command_line(words, current_variables());
    switch (line.verb) {
    case CommandLine::Verb::help:
        fmt::print("{}", usage());
        return 0;
    case CommandLine::Verb::version:
        // Engines parse this, and choose their options by it. From 1.1 on, cwltool runs an
        // image's entrypoint, as its standard says.
        fmt::print("apptainer version 1.1.0+brolga.{}\n", version());
        return 0;
    case CommandLine::Verb::pull:
        return interruptibly([&] { return pull(line); });
    default:
        return run_container(line);
    }
}

}  // namespace brolga::ctl::apptainer
