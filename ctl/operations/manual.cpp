// Writes brolga(1) and a page for each subcommand, from the definitions that the parser reads.

#include <fmt/core.h>

#include <filesystem>

#include "base/atomic_file.hpp"
#include "base/layout.hpp"
#include "base/text.hpp"
#include "ctl/arguments.hpp"

namespace brolga::ctl {

namespace {

/// Text as roff, which stays text even at the start of a line.
std::string roff(std::string_view text) {
    std::string escaped = text.starts_with('.') ? "\\&" : "";
    for (const char letter : text) {
        escaped += letter == '\\'   ? "\\e"
                   : letter == '-'  ? "\\-"
                   : letter == '\'' ? "\\(aq"
                   : letter == '~'  ? "\\(ti"
                                    : std::string(1, letter);
    }
    return escaped;
}

std::string bold(std::string_view text) {
    return "\\fB" + roff(text) + "\\fR";
}

std::string italic(std::string_view text) {
    return "\\fI" + roff(text) + "\\fR";
}

std::string heading(const std::string& page, std::string_view summary) {
    return fmt::format(".TH {} 1 \"\" \"Brolga {}\"\n.nr HY 0\n.nh\n.ad l\n.SH NAME\n{} \\- {}\n",
                       page, version(), roff(page), roff(summary));
}

std::string item(const std::string& term, std::string_view meaning) {
    return fmt::format(".TP\n{}\n{}\n", term, roff(meaning));
}

std::string synopsis(const Subcommand& subcommand) {
    std::string text = bold("brolga " + subcommand.name) + " [" + italic("OPTION") + "...]";
    for (const Argument& argument : subcommand.arguments) {
        if (!is_option(argument)) {
            const std::string word = italic(argument.names) + (repeats(argument) ? "..." : "");
            text += argument.required ? " " + word : " [" + word + "]";
        }
    }
    return subcommand.rest != nullptr ? text + " [\\-\\- " + italic("WORD") + "...]" : text;
}

std::string describe(const Argument& argument) {
    std::string term = italic(argument.names);
    if (is_option(argument)) {
        term = bold(joined(split(argument.names, ','), ", "));
        if (takes_value(argument)) {
            term += " " + italic(argument.value_name.empty() ? "VALUE" : argument.value_name);
        }
    }
    const std::string choices = joined(argument.choices, ", ");
    return item(term, argument.help + (choices.empty() ? "." : ". One of: " + choices + "."));
}

std::string page_for(const Subcommand& subcommand) {
    std::string page = heading("brolga-" + subcommand.name, subcommand.summary);
    page += ".SH SYNOPSIS\n" + synopsis(subcommand) + "\n";
    for (const std::string& alias : subcommand.aliases) {
        page += ".PP\nAlso spelt " + bold("brolga " + alias) + ".\n";
    }
    page += ".SH ARGUMENTS\n";
    for (const Argument& argument : all_arguments(subcommand)) {
        page += describe(argument);
    }
    page += ".SH EXAMPLES\n";
    for (const std::string& example : subcommand.examples) {
        page += ".PP\n" + roff(example) + "\n";
    }
    return page + ".SH SEE ALSO\n.BR brolga (1)\n";
}

std::string overview() {
    std::string page = heading("brolga", "Run Slurm jobs in containers, and manage their images");
    page += R"(.SH SYNOPSIS
\fBbrolga\fR [\fB\-\-help\fR] [\fB\-\-version\fR] [\fB\-\-profile\fR]
[\fB\-\-parallax\-imagestore\fR \fIDIR\fR] \fICOMMAND\fR [\fIARGUMENT\fR...]
.br
\fBsrun \-\-environment=\fIEDF COMMAND\fR...
.SH DESCRIPTION
An environment definition file (EDF) names an image, mounts and variables.
Slurm starts jobs in it; this command previews it and manages the images.
It exits with 0 for success, 1 for a failure and 2 for wrong usage.
.SH COMMANDS
)";
    std::string group;
    for (const Subcommand& subcommand : subcommands()) {
        if (is_listed(subcommand)) {
            page += subcommand.group != group ? ".SS " + roff(subcommand.group) + "\n" : "";
            group = subcommand.group;
            page += item(bold("brolga-" + subcommand.name) + "(1)", subcommand.summary + ".");
        }
    }
    return page + R"(.SH SEE ALSO
.BR brolga\-edf (5),
.BR brolga\-pod (5),
.BR brolga.toml (5),
.BR brolga\-slurm (7),
.BR brolga\-admin (7)
)";
}

std::string directory;

int write_pages() {
    std::filesystem::create_directories(directory);
    for (const Subcommand& subcommand : subcommands()) {
        if (is_listed(subcommand)) {
            write_file_atomically(fmt::format("{}/brolga-{}.1", directory, subcommand.name),
                                  page_for(subcommand));
        }
    }
    write_file_atomically(directory + "/brolga.1", overview());
    return 0;
}

const Registration registration({
    .name = "__manual",
    .summary = "Write the man pages of section 1",
    .examples = {"brolga __manual share/man/man1"},
    .arguments = {{"DIR", &directory, "Where to write them", "", true}},
    .run = write_pages,
});

}  // namespace
}  // namespace brolga::ctl
