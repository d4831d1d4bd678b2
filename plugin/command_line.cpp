#include "plugin/command_line.hpp"

#include <fcntl.h>

#include <algorithm>
#include <set>

#include "base/fd.hpp"
#include "base/text.hpp"

namespace brolga::plugin {

namespace {

constexpr unsigned most_components = 128;  // Slurm's own limit

/// From a list such as "0,2-3".
std::set<unsigned> parse_groups(const std::string& list) {
    std::set<unsigned> groups;
    for (const std::string& range : split(list, ',')) {
        const std::vector<std::string> ends = split(range, '-', true);
        const unsigned first = parse_number<unsigned>(ends.front()).value_or(0);
        const unsigned last = parse_number<unsigned>(ends.back()).value_or(first);
        for (unsigned group = first; group <= std::min(last, most_components); ++group) {
            groups.insert(group);
        }
    }
    return groups;
}

/// The words of the #SBATCH lines, if `path` is a script.
std::vector<std::string> directives(const std::string& path) {
    const Fd file(open(path.c_str(), O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC));
    std::string head(64 << 10, '\0');
    head.resize(std::max<ssize_t>(pread(file.get(), head.data(), head.size(), 0), 0));
    std::replace(head.begin(), head.end(), '\t', ' ');
    std::vector<std::string> words;
    for (const std::string& line : split(head.starts_with("#!") ? head : "", '\n')) {
        if (line.starts_with("#SBATCH")) {
            const std::vector<std::string> more = split(line, ' ');
            words.insert(words.end(), more.begin(), more.end());
        }
    }
    return words;
}

}  // namespace

std::vector<std::string> own_command_line() {
    std::vector<std::string> words = split(read_file("/proc/self/cmdline", 64 << 20), '\0', true);
    words.pop_back();  // Every word ends in a NUL.
    return words;
}

bool is_called(std::string_view name) {
    return std::string_view(program_invocation_short_name).find(name) != std::string_view::npos;
}

std::optional<std::string> option_value(const std::vector<std::string>& words,
                                        const std::string& name) {
    std::optional<std::string> value;
    for (size_t at = 0; at < words.size(); ++at) {
        if (words[at] == name) {
            value = at + 1 < words.size() ? words[at + 1] : "";
        } else if (words[at].starts_with(name + "=")) {
            value = words[at].substr(name.size() + 1);
        }
    }
    return value;
}

bool has_dependency(std::vector<std::string> words) {
    const auto names_one = [](const std::vector<std::string>& list) {
        return std::any_of(list.begin(), list.end(), [](const std::string& word) {
            return word.starts_with("--dep") || word.starts_with("-d");
        });
    };
    words.emplace_back("/dev/stdin");
    return names_one(words) || std::any_of(words.begin(), words.end(), [&](const auto& word) {
               return names_one(directives(word));
           });
}

std::vector<unsigned> component_groups(const std::vector<std::string>& words) {
    std::vector<unsigned> groups;
    auto begin = words.begin();
    for (unsigned position = 0;; ++position) {
        const auto end = std::find(begin, words.end(), ":");
        const auto list = option_value({begin, end}, "--het-group");
        const std::set<unsigned> named = list ? parse_groups(*list) : std::set{position};
        groups.insert(groups.end(), named.begin(), named.end());
        if (end == words.end()) {
            return groups;
        }
        begin = end + 1;
    }
}

}  // namespace brolga::plugin
