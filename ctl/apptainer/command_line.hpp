#pragma once

#include <string>
#include <vector>

#include "base/variables.hpp"
#include "ctl/apptainer/binds.hpp"

// The part of Apptainer's command line that Snakemake, cwltool and Nextflow use.
namespace brolga::ctl::apptainer {

struct CommandLine {
    enum class Verb { help, version, exec, run, pull };

    Verb verb = Verb::help;
    /// A file or a URI.
    std::string image;

    /// For exec and run.
    std::vector<std::string> command;
    std::vector<Bind> binds;
    /// From APPTAINERENV_NAME and SINGULARITYENV_NAME.
    Variables variables;
    /// "SOURCE[:TARGET]".
    std::string home;
    std::string directory;
    bool no_home = false;
    bool contain = false;
    bool clean_variables = false;
    bool writable = false;
    bool gpus = false;
    bool own_pids = false;
    bool own_ipc = false;
    bool no_network = false;

    /// For pull.
    std::string output;
    bool force = false;
    bool plain_http = false;
};

/// Reads the words after the program's name, and the variables that Apptainer takes for options.
/// Throws a UsageError that names whatever Brolga would not honour.
CommandLine parse_command_line(const std::vector<std::string>& words, const Variables& variables);

/// Whether the variable is addressed to Apptainer, and so is not for the container.
bool sets_container_variable(std::string_view name);

std::string usage();

}  // namespace brolga::ctl::apptainer
