#include "runtime/relay/slurm_arguments.hpp"

#include <getopt.h>
#include <strings.h>

#include <algorithm>
#include <cctype>
#include <climits>

#include "base/text.hpp"
#include "join/protocol.hpp"

namespace brolga::runtime {

namespace {

class Getopt {
public:
    explicit Getopt(const SlurmOptions& options) {
        for (const SlurmOption& each : options) {
            table_.push_back({each.name.c_str(), each.has_arg, nullptr, each.key});
            if (each.key <= UCHAR_MAX) {
                letters_ += static_cast<char>(each.key) + std::string(each.has_arg, ':');
            }
        }
        table_.push_back({});
    }

    /// Reads the options that follow `argv[start]`, and gives the index of the word after them.
    std::optional<size_t> read(std::vector<std::string> argv, size_t start,
                               std::vector<GivenOption>& given) const {
        std::vector<char*> words;
        for (size_t at = start; at < argv.size(); ++at) {
            words.push_back(argv[at].data());
        }
        const int count = static_cast<int>(words.size());
        words.push_back(nullptr);
        optind = 0;
        opterr = 0;
        int key = 0;
        while ((key = getopt_long(count, words.data(), letters_.c_str(), table_.data(), nullptr)) !=
               -1) {
            const auto found = std::find_if(table_.begin(), table_.end() - 1,
                                            [&](const option& each) { return each.val == key; });
            if (found->name == nullptr) {
                return std::nullopt;
            }
            GivenOption& each = given.emplace_back(GivenOption{.name = found->name});
            if (optarg != nullptr) {
                each.word = start + optind - 1;
                each.offset = optarg - words[optind - 1];
            }
        }
        return start + optind;
    }

private:
    std::vector<option> table_;
    /// The "+" stops at the first word that is no option.
    std::string letters_ = "+";
};

/// Quotes group, a backslash protects the next character, and "#" begins a comment.
std::vector<std::string> directive_words(std::string_view line) {
    std::vector<std::string> words(1);
    char open_quote = 0;
    for (size_t at = 0; at < line.size(); ++at) {
        const char letter = line[at];
        if (letter == '\\') {
            words.back() += line.substr(++at, 1);
        } else if (open_quote != 0 ? letter == open_quote : letter == '"' || letter == '\'') {
            open_quote = open_quote != 0 ? '\0' : letter;
        } else if (open_quote == 0 && letter == '#') {
            break;
        } else if (open_quote == 0 && std::isspace(static_cast<unsigned char>(letter)) != 0) {
            words.emplace_back();
        } else {
            words.back() += letter;
        }
    }
    std::erase(words, "");
    return words;
}

bool starts_component(const std::string& word) {
    return strcasecmp(word.c_str(), "hetjob") == 0 || strcasecmp(word.c_str(), "packjob") == 0;
}

}  // namespace

SlurmOptions read_slurm_options(std::string_view listing) {
    SlurmOptions options;
    for (const std::string& line : split(listing, '\n')) {
        const std::vector<std::string> fields = split(line, ' ');
        if (fields.size() != 4 || fields[0] != join::option_mark) {
            continue;
        }
        const auto has_arg = parse_number<uint8_t>(fields[2]);
        const auto key = parse_number<int>(fields[3]);
        if (has_arg && *has_arg <= optional_argument && key && *key > 0) {
            options.push_back({fields[1], *has_arg, *key});
        }
    }
    return options;
}

bool Component::has(std::string_view name) const {
    return std::any_of(options.begin(), options.end(),
                       [&](const GivenOption& option) { return option.name == name; });
}

std::optional<std::vector<Component>> parse_slurm_arguments(const std::vector<std::string>& argv,
                                                            const SlurmOptions& options,
                                                            bool is_srun) {
    const Getopt reader(options);
    std::vector<Component> components;
    for (size_t at = 0; at < argv.size();) {
        Component& component = components.emplace_back();
        const auto end = reader.read(argv, at, component.options);
        if (!end) {
            return std::nullopt;
        }
        at = *end;
        component.command = at < argv.size() && argv[at] != ":" ? at : 0;
        while (component.command != 0 && at < argv.size() && !(is_srun && argv[at] == ":")) {
            ++at;
        }
    }
    return components;
}

bool may_have_option(const std::vector<std::string>& argv, const SlurmOptions& options) {
    const auto may_spell = [](const std::string& word, const SlurmOption& option) {
        if (word.starts_with("--")) {
            return word.size() > 2 && option.name.starts_with(word.substr(2, word.find('=') - 2));
        }
        return word.starts_with('-') && option.key > 0 && option.key <= UCHAR_MAX &&
               word.find(static_cast<char>(option.key)) != std::string::npos;
    };
    return std::find_first_of(argv.begin(), argv.end(), options.begin(), options.end(),
                              may_spell) != argv.end();
}

Directives read_directives(std::string_view script) {
    constexpr std::string_view mark = "#SBATCH";
    Directives directives;
    for (const std::string& line : split(script, '\n')) {
        if (const std::string_view text = trim(line); !text.empty() && text[0] != '#') {
            break;
        }
        if (!line.starts_with(mark)) {
            continue;
        }
        const std::vector<std::string> words = directive_words(line.substr(mark.size()));
        if (!words.empty() && starts_component(words[0])) {
            directives.is_heterogeneous = true;
            break;
        }
        directives.argv.insert(directives.argv.end(), words.begin(), words.end());
    }
    return directives;
}

}  // namespace brolga::runtime
