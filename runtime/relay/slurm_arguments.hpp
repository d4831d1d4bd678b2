#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

// Reading the command lines of srun, sbatch and salloc as they do: with getopt_long, and with the
// table of options that the installed command itself has given.
namespace brolga::runtime {

struct SlurmOption {
    std::string name;
    /// As in getopt_long's own table. A `key` below 256 is the option's letter.
    int has_arg = 0;
    int key = 0;
};
using SlurmOptions = std::vector<SlurmOption>;

/// From the output of a command that had `join::list_options_variable`.
SlurmOptions read_slurm_options(std::string_view listing);

struct GivenOption {
    /// In full, however it was spelt.
    std::string name;
    /// Its value is the rest of the word with this index, from `offset` on. 0 if it has none.
    size_t word = 0;
    size_t offset = 0;
};

/// A command line has several if it is for a heterogeneous job.
struct Component {
    std::vector<GivenOption> options;
    /// The index of the user's command or script; 0 if there is none.
    size_t command = 0;

    bool has(std::string_view name) const;
};

/// Nothing if Slurm will refuse the line. In srun alone, a ":" ends the user's command.
std::optional<std::vector<Component>> parse_slurm_arguments(const std::vector<std::string>& argv,
                                                            const SlurmOptions& options,
                                                            bool is_srun);

/// Whether any word could be one of `options`, in any spelling. That needs no full table.
bool may_have_option(const std::vector<std::string>& argv, const SlurmOptions& options);

struct Directives {
    /// Those of the first component, as a command line.
    std::vector<std::string> argv{"sbatch"};
    bool is_heterogeneous = false;
};

/// A script's #SBATCH lines.
Directives read_directives(std::string_view script);

}  // namespace brolga::runtime
