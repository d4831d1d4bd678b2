#include "runtime/relay/sbcast.hpp"

#include <fmt/core.h>
#include <getopt.h>

#include <array>
#include <filesystem>

#include "base/error.hpp"
#include "base/text.hpp"

namespace brolga::runtime {

namespace {

constexpr int send_libs = 256;

/// sbcast loads no plugins, so it cannot list its options. These are the ones that matter here.
constexpr const char* letters = "-C::F:j:s:t:w:";
constexpr std::array<option, 8> long_options{{{"exclude", required_argument},
                                              {"fanout", required_argument},
                                              {"jobid", required_argument},
                                              {"send-libs", optional_argument, nullptr, send_libs},
                                              {"size", required_argument},
                                              {"timeout", required_argument},
                                              {"treewidth", required_argument}}};

/// The indexes of the words that are no options. Options may come after them.
std::vector<size_t> operands_of(std::vector<std::string> argv) {
    std::vector<char*> words(argv.size() + 1);
    std::transform(argv.begin(), argv.end(), words.begin(), [](auto& word) { return word.data(); });
    const int count = static_cast<int>(argv.size());
    std::vector<size_t> operands;
    optind = opterr = 0;
    int key = 0;
    while ((key = getopt_long(count, words.data(), letters, long_options.data(), nullptr)) != -1) {
        if (key == 1) {
            operands.push_back(optind - 1);
        } else if (key == send_libs && (optarg == nullptr || std::tolower(*optarg) != 'n')) {
            throw Error("sbcast --send-libs would send the host's libraries, not the container's",
                        "leave the option out; every node has the image's libraries");
        }
    }
    while (optind < count) {
        operands.push_back(optind++);
    }
    return operands;
}

}  // namespace

void translate_sbcast(Command& command, const Caller& caller) {
    const std::vector<size_t> operands = operands_of(command.argv);
    if (operands.size() < 2) {
        return;
    }
    std::string& source = command.argv[operands[operands.size() - 2]];
    source = caller.readable_on_host(source).value_or(caller.on_host(source).value_or(source));

    std::string& destination = command.argv[operands.back()];
    const auto mounted = caller.on_host(destination);
    if (!mounted) {
        try {
            refuse_unmounted(caller, directory_of(caller.absolute(destination)),
                             "sbcast to " + quote(destination));
        } catch (const Error& refusal) {
            throw Error(refusal.what(),
                        "send it to /dev/shm, or add the directory to the EDF's mounts");
        }
    } else if (*mounted != std::filesystem::path(command.directory) / destination) {
        // A relative path otherwise stays so, as the site's DestDir applies to it.
        destination = *mounted + (destination.ends_with('/') ? "/" : "");
    }
}

}  // namespace brolga::runtime
