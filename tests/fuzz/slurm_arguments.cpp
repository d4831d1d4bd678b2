// The words and #SBATCH lines that a container gives to Slurm's commands, and lists for --export.
#include "runtime/relay/slurm_arguments.hpp"

#include "base/text.hpp"
#include "join/export_list.hpp"
#include "tests/fuzz/fuzz.hpp"

namespace brolga::fuzz {
namespace {

using namespace runtime;

void try_words(const std::vector<std::string>& argv) {
    static const SlurmOptions options{{"output", 1, 'o'},    {"overcommit", 0, 'O'},
                                      {"export", 1, 300},    {"export-file", 1, 301},
                                      {"exclusive", 2, 302}, {"kill-command", 2, 'K'}};
    may_have_option(argv, options);
    for (const bool is_srun : {false, true}) {
        const auto components = parse_slurm_arguments(argv, options, is_srun);
        for (const Component& component : components.value_or(std::vector<Component>())) {
            require(component.command < argv.size(), "the command is one of the words");
            for (const GivenOption& option : component.options) {
                require(option.offset <= argv.at(option.word).size(), "a value is in its word");
            }
        }
    }
}

}  // namespace

void try_input(std::string_view input) {
    try_words(split("srun|" + std::string(input.substr(0, input.find('\0'))), '|', true));
    try_words(read_directives(input).argv);
    read_slurm_options(input);
    join::parse_export_list(input);
}

}  // namespace brolga::fuzz
