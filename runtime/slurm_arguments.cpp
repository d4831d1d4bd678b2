#include "runtime/slurm_arguments.hpp"

#include <algorithm>
#include <array>

namespace brolga::runtime {

namespace {

/// The options that are known to take the next word. After any other, that word may be the command.
bool takes_value(std::string_view name) {
    constexpr std::array<std::string_view, 19> long_names{
        "--chdir",    "--output", "--error",           "--input",         "--environment",
        "--edf",      "--export", "--nodes",           "--ntasks",        "--time",
        "--mem",      "--mpi",    "--ntasks-per-node", "--cpus-per-task", "--job-name",
        "--nodelist", "--gres",   "--partition",       "--account"};
    constexpr std::string_view short_names = "aABcCdDeFGiJLmMnNopqrStTwx";
    return name.size() == 2 ? short_names.find(name[1]) != std::string_view::npos
                            : std::count(long_names.begin(), long_names.end(), name) > 0;
}

}  // namespace

size_t visit_slurm_options(std::vector<std::string>& argv,
                           const std::function<void(const std::string&, std::string&)>& visit) {
    size_t at = 1;
    for (; at < argv.size() && argv[at].size() > 1 && argv[at][0] == '-' && argv[at] != "--";
         ++at) {
        std::string& word = argv[at];
        const bool is_long = word.starts_with("--");
        const std::string name = word.substr(0, is_long ? word.find('=') : 2);
        if (name != word && (is_long || takes_value(name))) {
            const size_t start = name.size() + (is_long ? 1 : 0);
            std::string value = word.substr(start);
            visit(name, value);
            word.replace(start, std::string::npos, value);
        } else if (takes_value(name) && at + 1 < argv.size()) {
            visit(name, argv[++at]);
        }
    }
    return at;
}

}  // namespace brolga::runtime
