#include "plugin/client.hpp"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <climits>
#include <cstdlib>
#include <cstring>

#include "base/error.hpp"
#include "base/layout.hpp"
#include "base/process.hpp"
#include "base/text.hpp"
#include "join/protocol.hpp"
#include "join/ticket.hpp"
#include "plugin/command_line.hpp"
#include "plugin/options.hpp"
#include "plugin/pyxis.hpp"

// srun may free its arguments, with an allocator of its own. Weak, as only srun is asked for it.
extern "C" __attribute__((weak)) char* slurm_xstrdup(const char* text);

namespace brolga::plugin::client {

namespace {

using namespace std::chrono_literals;

/// How many components have been through `submit`, and the request of the latest.
size_t components = 0;
std::string latest_request;
bool any_container = false;

std::string variable(const std::string& name) {
    const char* value = std::getenv(name.c_str());
    return value != nullptr ? value : "";
}

void unset_all(std::string_view prefix) {
    std::vector<std::string> names;
    for (char** entry = environ; *entry != nullptr; ++entry) {
        if (const std::string_view text = *entry; text.starts_with(prefix)) {
            names.emplace_back(text.substr(0, text.find('=')));
        }
    }
    for (const std::string& name : names) {
        unsetenv(name.c_str());
    }
}

bool is_container(const std::string& request) {
    return !request.empty() && request != join::host_request;
}

/// Sites that wrap a command give the real one a name such as "sbatch.real".
bool is_sbatch() {
    return spank_context() == S_CTX_ALLOCATOR && !is_called("salloc");
}

bool replaces_image(const std::string& option) {
    return option.starts_with("environment=") || option.starts_with("edf=") ||
           option.starts_with("container-image=");
}

/// Has the helper check the options, and gives the changes to the job's variables.
join::Changes ask_helper(const std::vector<std::string>& options, const Settings& settings) {
    const bool is_job = spank_context() == S_CTX_ALLOCATOR;
    const bool dependent = is_job && has_dependency(own_command_line());
    join::SocketPair sockets = join::make_socket_pair();
    Process helper = spawn({.argv = {installed_path(join::helper_program), "submit"},
                            .env = current_variables(),
                            .fds = {{2, 2}, {join::question_fd, sockets.theirs.get()}},
                            .die_with_parent = true});
    sockets.theirs.reset();
    wire::send(sockets.ours.get(), {"submit", settings.site_directory, is_job ? "job" : "step",
                                    dependent ? "dependency" : "", wire::pack(options)});
    // The helper keeps the site's time-outs, which include an import at submission.
    const auto answer = wire::receive(sockets.ours.get(), Deadline::after(24h));
    if (!answer) {
        throw Error("the check of the environment was interrupted");
    }
    helper.wait(Deadline::after(1s));
    join::expect(answer->words, "variables", 1);
    return join::unpack_changes(answer->words[1]);
}

void apply(const join::Changes& changes) {
    for (const std::string& name : changes.unset) {
        unsetenv(name.c_str());
    }
    for (const auto& [name, value] : changes.set) {
        setenv(name.c_str(), value.c_str(), 1);
    }
}

void note_directory() {
    std::array<char, PATH_MAX> directory{};
    if (is_container(latest_request) && getcwd(directory.data(), directory.size()) != nullptr) {
        setenv(join::directory_variable, directory.data(), 1);
    }
}

void submit_first_component(spank_t spank, const std::vector<std::string>& options,
                            const Settings& settings) {
    const bool is_job = spank_context() == S_CTX_ALLOCATOR;
    if (!options.empty() || (is_job && !variable(join::request_variable).empty())) {
        const join::Changes changes = ask_helper(options, settings);
        unset_all(join::component_request_prefix);
        if (is_job || std::any_of(options.begin(), options.end(), replaces_image)) {
            unset_all(join::script_prefix);
        }
        apply(changes);
    }
    latest_request = variable(join::request_variable);
    if (is_job) {
        unsetenv(batch_marker);
    }
    if (is_sbatch() && is_container(latest_request)) {
        spank_job_control_setenv(spank, batch_marker + std::strlen("SLURM_SPANK_"), "1", 1);
    }
    note_directory();
}

/// All components share one set of variables, so a later one that differs gets its own request.
void submit_later_component(const std::vector<std::string>& options, const Settings& settings) {
    const bool is_step = spank_context() == S_CTX_LOCAL;
    const bool in_plain_job =
        !variable("SLURM_JOB_ID").empty() && variable("SLURM_HET_SIZE").empty();
    bool is_named = !variable(join::named_variable).empty();
    if (!options.empty()) {
        const Variables given = ask_helper(options, settings).set;
        latest_request = value_or(given, join::request_variable);
        is_named = given.contains(join::named_variable);
    }
    if (is_step && is_named && !in_plain_job) {
        throw Error("a step with several components cannot use a named container",
                    "start each component's step by itself, with --het-group");
    }
    note_directory();
    const std::string first_request = variable(join::request_variable);
    if (latest_request.empty() || latest_request == first_request) {
        return;
    }
    if (is_sbatch()) {
        throw Error("sbatch cannot pass on a different environment for each component of a job",
                    "name them in the script: srun --environment=A CMD : --environment=B CMD");
    }
    if (is_step && in_plain_job) {
        throw Error(
            "Slurm does not tell a node which component of this step it runs, so the "
            "components cannot have different environments",
            "make the job heterogeneous too, with \"#SBATCH hetjob\"");
    }
    const std::vector<unsigned> groups = component_groups(own_command_line());
    const std::string name =
        join::component_request_prefix + std::to_string(groups.at(components - 1));
    setenv(name.c_str(), latest_request.c_str(), 1);
    if (first_request.empty()) {
        setenv(join::request_variable, join::host_request, 1);
    }
}

/// For --multi-prog, srun's arguments are the configuration file's name and then its text.
bool is_multi_prog(int argc, char** argv) {
    try {
        return argc >= 2 && argv[1][0] != '\0' && access(argv[0], R_OK) == 0 &&
               std::strpbrk(argv[1], " \t") != nullptr &&
               read_file(argv[0], std::strlen(argv[1])) == argv[1];
    } catch (const Error&) {
        return false;
    }
}

/// Tells the nodes about the options of srun that name files which a container would hide.
void pass_on_host_files(size_t command_words) {
    std::vector<std::string> words = own_command_line();
    words.resize(words.size() - std::min(command_words, words.size()));
    if (option_value(words, "--wait-for-children")) {
        throw Error("--wait-for-children would wait for ever, for the container's own processes",
                    "leave it out, and have the command wait for its children");
    }
    if (option_value(words, "--bcast") || std::getenv("SLURM_BCAST") != nullptr) {
        setenv(join::broadcast_variable, "1", 1);
    }
    const std::string prolog =
        option_value(words, "--task-prolog").value_or(variable("SLURM_TASK_PROLOG"));
    if (!prolog.empty()) {
        setenv(join::prolog_variable, prolog.c_str(), 1);
    }
}

}  // namespace

void forget_inherited_options() {
    // Slurm would replay the enclosing job's options, which would read the EDF again and pile up
    // mounts. What a command inherits is that job's request.
    if (std::getenv(join::request_variable) != nullptr) {
        unset_all("SLURM_SPANK__SLURM_SPANK_OPTION_brolga_");
        unset_all("_SLURM_SPANK_OPTION_brolga_");
    }
}

void submit(spank_t spank, const Settings& settings) {
    const std::vector<std::string> options = take_options();
    if (!options.empty() && options.back() != "environment=none") {
        check_access(settings, "");
    }
    if (components++ == 0) {
        submit_first_component(spank, options, settings);
    } else {
        submit_later_component(options, settings);
    }
    // Slurm gives one component's options for Pyxis to the others too.
    any_container = any_container || is_container(latest_request);
    if (any_container) {
        pyxis::refuse_second_container(current_variables(), settings);
    }
}

void prepare_launch(spank_t spank, const Settings& settings) {
    if (!is_container(variable(join::request_variable))) {
        return;
    }
    uint32_t job = 0;
    int argc = 0;
    char** argv = nullptr;
    if (spank_get_item(spank, S_JOB_ID, &job) != ESPANK_SUCCESS ||
        spank_get_item(spank, S_JOB_ARGV, &argc, &argv) != ESPANK_SUCCESS || argc < 1) {
        throw Error("Slurm did not describe the step");
    }
    const bool multi_prog = is_multi_prog(argc, argv);
    pass_on_host_files(argc - (multi_prog ? 1 : 0));
    if (settings.guard && !multi_prog) {
        const auto copy = slurm_xstrdup != nullptr ? slurm_xstrdup : strdup;
        argv[0] = copy((std::string(guard_prefix) + argv[0]).c_str());
    }
    if (!variable(join::named_variable).empty()) {
        spawn_detached(
            {.argv = {installed_path(join::helper_program), "start-holder", std::to_string(job)},
             .env = current_variables()});
    }
}

}  // namespace brolga::plugin::client
