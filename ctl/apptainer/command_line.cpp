#include "ctl/apptainer/command_line.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <map>

#include "base/error.hpp"
#include "base/text.hpp"

namespace brolga::ctl::apptainer {

namespace {

using Verb = CommandLine::Verb;
using Words = std::vector<std::string>;

enum class Place { before_verb, container, pull };

struct Option {
    Place place;
    std::string_view name;
    char letter = 0;
    /// Empty for a flag.
    std::string_view value_name;
    /// What follows APPTAINER_ or SINGULARITY_ in the variables that set it too.
    std::array<std::string_view, 4> variables;
};

constexpr std::array options{
    Option{Place::before_verb, "version"},
    Option{Place::before_verb, "help", 'h'},
    Option{Place::before_verb, "quiet", 'q'},
    Option{Place::before_verb, "silent", 's'},
    Option{Place::container, "bind", 'B', "SOURCE[:TARGET[:ro]],...", {"BIND", "BINDPATH"}},
    Option{Place::container, "mount", 0, "type=bind,source=PATH,target=PATH[,ro]", {"MOUNT"}},
    Option{Place::container, "home", 'H', "SOURCE[:TARGET]", {"HOME"}},
    Option{Place::container, "no-home", 0, "", {"NO_HOME"}},
    Option{Place::container, "pwd", 0, "DIRECTORY", {"PWD", "CWD", "TARGET_PWD", "TARGET_CWD"}},
    Option{Place::container, "contain", 'c', "", {"CONTAIN"}},
    Option{Place::container, "cleanenv", 'e', "", {"CLEANENV"}},
    Option{Place::container, "writable-tmpfs", 0, "", {"WRITABLE_TMPFS"}},
    Option{Place::container, "nv", 0, "", {"NV"}},
    Option{Place::container, "pid", 'p', "", {"PID", "UNSHARE_PID"}},
    Option{Place::container, "ipc", 'i', "", {"IPC", "UNSHARE_IPC"}},
    Option{Place::container, "net", 'n', "", {"NET", "UNSHARE_NET"}},
    Option{Place::container, "network", 0, "none", {"NETWORK"}},
    // Brolga never does otherwise.
    Option{Place::container, "userns", 'u'},
    Option{Place::container, "no-eval"},
    Option{Place::container, "no-oci"},
    Option{Place::pull, "name", 0, "FILE", {"PULL_NAME"}},
    Option{Place::pull, "dir", 0, "DIRECTORY", {"PULLDIR", "PULLFOLDER"}},
    Option{Place::pull, "force", 'F', "", {"FORCE"}},
    Option{Place::pull, "no-https", 0, "", {"NOHTTPS", "NO_HTTPS"}},
};

/// These variables stand for options that would change what the command sees or may use.
constexpr std::string_view refused_for_container =
    "ADD_CAPS ALLOW_SETUID APP APPLY_CGROUPS APPNAME BLKIO_WEIGHT BLKIO_WEIGHT_DEVICE BOOT COMPAT "
    "CONTAINALL CONTAINLIBS CPU_SHARES CPUS CPUSET_CPUS CPUSET_MEMS DMTCP_LAUNCH DMTCP_RESTART DNS "
    "DROP_CAPS ENV_FILE FAKEROOT FUSESPEC HOSTNAME KEEP_PRIVS MEMORY MEMORY_RESERVATION "
    "MEMORY_SWAP "
    "NETNS_PATH NETWORK_ARGS NO_MOUNT NO_NV NO_UMASK NOSHIMINIT NV_OFF NVCCLI OCI OOM_KILL_DISABLE "
    "OVERLAY OVERLAYIMAGE PIDS_LIMIT ROCM SCRATCH SCRATCHDIR SECURITY UNSHARE_UTS UTS VM WORKDIR "
    "WRITABLE";
/// These would change which image is fetched, or in what form.
constexpr std::string_view refused_for_pull = "OCI PULL_ARCH PULL_ARCH_VARIANT SANDBOX";
constexpr std::string_view refused_for_registry =
    "AUTH_FILE AUTHFILE DOCKER_LOGIN DOCKER_PASSWORD DOCKER_USERNAME PLATFORM";

/// The later one wins.
constexpr std::array prefixes{"SINGULARITY", "APPTAINER"};

[[noreturn]] void refuse(const std::string& what) {
    throw UsageError("Brolga's apptainer command does not support " + what,
                     "\"apptainer --help\" lists what it does support");
}

bool is_off(const std::string& value) {
    return value.empty() || value == "0" || value == "false" || value == "False" ||
           value == "FALSE";
}

/// The values of each option in turn, by its long name. A flag's are empty.
using Given = std::map<std::string_view, Words>;

class Reader {
public:
    Reader(const Words& words, Given& given) : words_(words), given_(given) {}

    bool at_end() const { return next_ == words_.size(); }
    const std::string& take() { return words_[next_++]; }
    Words rest() const { return {words_.begin() + static_cast<ptrdiff_t>(next_), words_.end()}; }

    /// Up to the next word that is no option.
    void read_options(Place place) {
        while (!at_end() && words_[next_].size() > 1 && words_[next_][0] == '-') {
            const std::string& word = take();
            if (word == "--") {
                return;
            }
            word[1] == '-' ? read_long(place, word) : read_letters(place, word);
        }
    }

private:
    static const Option& find(Place place, const std::string& spelling) {
        const auto* const found =
            std::find_if(options.begin(), options.end(), [&](const Option& option) {
                return (option.place == place || option.name == "help") &&
                       (spelling.starts_with("--")
                            ? spelling.substr(2) == option.name
                            : option.letter != 0 && spelling[1] == option.letter);
            });
        if (found == options.end()) {
            refuse("the option " + quote(spelling));
        }
        return *found;
    }

    std::string value_for(const std::string& spelling) {
        if (at_end()) {
            throw UsageError(fmt::format("the option {} needs a value", quote(spelling)));
        }
        return take();
    }

    void read_long(Place place, const std::string& word) {
        const std::string spelling = word.substr(0, word.find('='));
        const Option& option = find(place, spelling);
        if (spelling == word) {
            given_[option.name].push_back(option.value_name.empty() ? "" : value_for(word));
        } else if (option.value_name.empty()) {
            refuse("a value for the option " + quote(spelling));
        } else {
            given_[option.name].push_back(word.substr(spelling.size() + 1));
        }
    }

    void read_letters(Place place, const std::string& word) {
        for (size_t at = 1; at < word.size(); ++at) {
            const std::string spelling{'-', word[at]};
            const Option& option = find(place, spelling);
            if (!option.value_name.empty()) {
                const std::string value = word.substr(at + 1);
                given_[option.name].push_back(
                    value.empty() ? value_for(spelling) : value.substr(value[0] == '=' ? 1 : 0));
                return;
            }
            given_[option.name].emplace_back();
        }
    }

    const Words& words_;
    Given& given_;
    size_t next_ = 0;
};

std::string setting(const Variables& variables, std::string_view name) {
    std::string value;
    for (const char* prefix : prefixes) {
        value = value_or(variables, fmt::format("{}_{}", prefix, name), value);
    }
    return value;
}

void read_option_variables(Place place, const Variables& variables, Given& given) {
    for (const Option& option : options) {
        for (const std::string_view name : option.variables) {
            const std::string value = name.empty() ? "" : setting(variables, name);
            if (option.place == place && !is_off(value)) {
                given[option.name].push_back(value);
            }
        }
    }
}

void refuse_variables(std::string_view names, const Variables& variables) {
    for (const std::string& name : split(names, ' ')) {
        for (const char* prefix : prefixes) {
            if (const std::string full = fmt::format("{}_{}", prefix, name);
                !is_off(value_or(variables, full))) {
                refuse("the variable " + full);
            }
        }
    }
}

Variables container_variables(const Variables& variables) {
    Variables found;
    for (const char* prefix : prefixes) {
        const std::string start = fmt::format("{}ENV_", prefix);
        for (const auto& [name, value] : variables) {
            if (name.starts_with(start) && name != start) {
                found[name.substr(start.size())] = value;
            }
        }
    }
    return found;
}

std::string last(const Given& given, std::string_view name) {
    const auto found = given.find(name);
    return found == given.end() ? "" : found->second.back();
}

void read_container(Reader& reader, Given& given, CommandLine& line) {
    reader.read_options(Place::container);
    if (given.contains("help")) {
        return;
    }
    if (reader.at_end()) {
        throw UsageError("name an image", "see \"apptainer --help\"");
    }
    line.image = reader.take();
    line.command = reader.rest();
    if (line.verb == Verb::exec && line.command.empty()) {
        throw UsageError("exec needs a command after the image");
    }
    for (const std::string& list : given["bind"]) {
        const std::vector<Bind> binds = parse_binds(list);
        line.binds.insert(line.binds.end(), binds.begin(), binds.end());
    }
    for (const std::string& lines : given["mount"]) {
        for (const std::string& mount : split(lines, '\n')) {
            line.binds.push_back(parse_mount(mount));
        }
    }
    line.home = last(given, "home");
    line.directory = last(given, "pwd");
    line.no_home = given.contains("no-home");
    line.contain = given.contains("contain");
    line.clean_variables = given.contains("cleanenv");
    line.writable = given.contains("writable-tmpfs");
    line.gpus = given.contains("nv");
    line.own_pids = given.contains("pid");
    line.own_ipc = given.contains("ipc");
    line.no_network = given.contains("net") || given.contains("network");
    if (line.no_network && last(given, "network") != "none") {
        refuse("\"--net\" with any \"--network\" but \"none\"");
    }
}

/// As Apptainer names it: "ubuntu_24.04.sif" for "docker://ubuntu:24.04".
std::string default_output(const std::string& uri) {
    std::string name = uri.substr(uri.rfind('/') + 1);
    if (uri.starts_with("http://") || uri.starts_with("https://")) {
        return name;
    }
    const size_t colon = name.find(':');
    return (colon == std::string::npos ? name + "_latest" : name.replace(colon, 1, "_")) + ".sif";
}

void read_pull(Reader& reader, Given& given, CommandLine& line) {
    Words operands;
    for (reader.read_options(Place::pull); !reader.at_end(); reader.read_options(Place::pull)) {
        operands.push_back(reader.take());
    }
    if (given.contains("help")) {
        return;
    }
    if (operands.size() == 2 && !given.contains("name")) {
        line.output = operands[0];
    } else if (operands.size() == 1) {
        line.output = given.contains("name") ? last(given, "name") : default_output(operands[0]);
    }
    if (line.output.empty()) {
        throw UsageError("pull takes one file to write and one URI", "see \"apptainer --help\"");
    }
    if (const std::string directory = last(given, "dir"); !directory.empty()) {
        // Apptainer puts even an absolute name below it.
        line.output = directory + "/" + line.output;
    }
    line.image = operands.back();
    line.force = given.contains("force");
    line.plain_http = given.contains("no-https");
}

std::string listed(Place place) {
    std::string text;
    for (const Option& option : options) {
        if (option.place == place) {
            text += fmt::format(
                "  {}--{}{}{}\n", option.letter != 0 ? fmt::format("-{}, ", option.letter) : "    ",
                option.name, option.value_name.empty() ? "" : " ", option.value_name);
        }
    }
    return text;
}

}  // namespace

CommandLine parse_command_line(const Words& words, const Variables& variables) {
    Given given;
    Reader reader(words, given);
    reader.read_options(Place::before_verb);
    if (given.contains("version") || given.contains("help")) {
        return {.verb = given.contains("help") ? Verb::help : Verb::version};
    }
    if (reader.at_end()) {
        throw UsageError("no command given", "see \"apptainer --help\"");
    }
    CommandLine line;
    if (const std::string& verb = reader.take(); verb == "pull") {
        line.verb = Verb::pull;
        read_option_variables(Place::pull, variables, given);
        read_pull(reader, given, line);
        refuse_variables(refused_for_pull, variables);
    } else if (verb == "exec" || verb == "run") {
        line.verb = verb == "exec" ? Verb::exec : Verb::run;
        line.variables = container_variables(variables);
        read_option_variables(Place::container, variables, given);
        read_container(reader, given, line);
        refuse_variables(refused_for_container, variables);
        if (line.image.starts_with("docker://")) {
            refuse_variables("NOHTTPS NO_HTTPS", variables);
        }
    } else {
        refuse("the command " + quote(verb));
    }
    if (line.image.starts_with("docker://")) {
        refuse_variables(refused_for_registry, variables);
    }
    return given.contains("help") ? CommandLine() : line;
}

bool sets_container_variable(std::string_view name) {
    return std::any_of(prefixes.begin(), prefixes.end(), [&](const char* prefix) {
        return name.starts_with(fmt::format("{}ENV_", prefix));
    });
}

std::string usage() {
    return fmt::format(
        "This is Brolga, with as much of Apptainer's command line as workflow engines use.\n\n"
        "Usage: apptainer exec [OPTION...] IMAGE COMMAND...\n"
        "       apptainer run [OPTION...] IMAGE [ARGUMENT...]\n"
        "       apptainer pull [OPTION...] [FILE] URI\n\n"
        "Options before the command:\n{}\nOptions of exec and run:\n{}\nOptions of pull:\n{}",
        listed(Place::before_verb), listed(Place::container), listed(Place::pull));
}

}  // namespace brolga::ctl::apptainer
