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
#include "join/ending.hpp"
#include "join/export_list.hpp"
#include "join/protocol.hpp"
#include "join/save_target.hpp"
#include "join/ticket.hpp"
#include "plugin/guard.hpp"
#include "plugin/pyxis.hpp"
#include "plugin/registration.hpp"
#include "plugin/save_option.hpp"
#include "plugin/slurm_options.hpp"

// srun may free its arguments, with an allocator of its own. Weak, as only srun is asked for it.
extern "C" __attribute__((weak)) char* slurm_xstrdup(const char* text);

namespace brolga::plugin::client {

namespace {

using namespace std::chrono_literals;

/// Set where the container was asked for in Pyxis's way, so that Pyxis's variables steer its steps.
constexpr const char* pyxis_marker = "SLURM_BROLGA_PYXIS";

/// How many components have been through `submit`, and the request of the latest.
size_t components = 0;
std::string latest_request;
bool latest_has_image = false;
bool any_container = false;
/// If srun is one step of a job that may have more: its variables, before it adds those of the
/// step.
std::optional<Variables> jobs_variables;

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

/// An EDF may be only for its variables, and then there is no container to enter.
bool has_image(const Variables& variables) {
    return value_or(variables, "SLURM_EDF_EXPANDED").starts_with("image = ") ||
           variables.contains(join::named_variable);
}

/// Whether srun has its --export from sbatch, through a variable.
bool inherits_export_list() {
    return spank_context() == S_CTX_LOCAL && slurm_option("export") == variable("SLURM_EXPORT_ENV");
}

void spend_pyxis_variables(GivenOptions& options, const Settings& settings) {
    Variables variables = inherits_export_list()
                              ? Variables()
                              : join::parse_export_list(slurm_option("export")).values;
    variables.merge(current_variables());
    if (pyxis::variables_are_ours(settings)) {
        const bool inherits = spank_context() == S_CTX_LOCAL && !variable(pyxis_marker).empty() &&
                              is_container(variable(join::request_variable)) && !names_edf(options);
        const bool asks = add_pyxis_variables(options, variables, inherits);
        if (asks) {
            unset_all(join::pyxis_prefix);
        }
        if (names_edf(options)) {
            unsetenv(pyxis_marker);
        } else if (asks) {
            // Otherwise they would beat the job's options in each of its steps.
            for (const std::string& name : enroot_variables()) {
                unsetenv(name.c_str());
            }
            setenv(pyxis_marker, "1", 1);
        }
    } else if (variables_ask_for_container(variables) && !names_edf(options) &&
               !takes_option("container-image")) {
        throw Error(
            "PYXIS_CONTAINER_IMAGE or PYXIS_CONTAINER_NAME asks for a container, but "
            "this site has turned Pyxis's options off",
            "unset it, and name an EDF with --" + settings.option);
    }
}

/// Tells the nodes what --export gives, which the image and the EDF would otherwise replace.
void pass_on_exports() {
    const join::ExportList list = join::parse_export_list(slurm_option("export"));
    const Variables own = current_variables();
    for (const auto& [name, given] : list.values) {
        // As in a bare step, what a script has changed beats the list that it has from sbatch.
        const std::string value =
            list.all && inherits_export_list()
                ? value_or(own, join::script_value_prefix + name, value_or(own, name, given))
                : given;
        setenv((join::exported_prefix + name).c_str(), value.c_str(), 1);
    }
    // Slurm lets these through whatever the list says.
    for (const auto& [carrier, value] : own) {
        for (const std::string_view prefix : {join::exported_prefix, join::script_value_prefix}) {
            const std::string name =
                carrier.starts_with(prefix) ? carrier.substr(prefix.size()) : "";
            if (!name.empty() && !list.all && !list.names.contains(name) &&
                !list.values.contains(name)) {
                unsetenv(carrier.c_str());
            }
        }
    }
}

/// A job gets a login's values for what its --export leaves out, and those are not the script's.
void drop_unexported_changes() {
    const join::ExportList list = join::parse_export_list(slurm_option("export"));
    std::vector<std::string> names = split(variable(join::script_names_variable), ' ');
    const auto is_left_out = [&](const std::string& name) {
        return !list.all && !list.names.contains(name);
    };
    if (std::erase_if(names, is_left_out) > 0) {
        setenv(join::script_names_variable, joined(names, " ").c_str(), 1);
    }
}

/// Has the helper check the options, and gives the changes to the job's variables.
join::Changes ask_helper(const GivenOptions& options, const Settings& settings) {
    const bool is_job = spank_context() == S_CTX_ALLOCATOR;
    const bool dependent = !slurm_option("dependency").empty();
    join::SocketPair sockets = join::make_socket_pair();
    Process helper = spawn({.argv = {installed_path(join::helper_program), "submit"},
                            .env = current_variables(),
                            .fds = {{2, 2}, {join::question_fd, sockets.theirs.get()}},
                            .die_with_parent = true});
    sockets.theirs.reset();
    wire::send(sockets.ours.get(),
               join::encode(join::Submit{options, settings.site_directory, is_job, dependent}));
    // The helper keeps the site's time-outs, which include an import at submission.
    const auto answer = wire::receive(sockets.ours.get(), Deadline::after(24h));
    if (!answer) {
        throw join::unexpected_end("the process that checks the environment", helper);
    }
    helper.wait(Deadline::after(1s));
    return join::decode<join::Changes>(answer->words);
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

void submit_first_component(spank_t spank, const GivenOptions& options, const Settings& settings) {
    const bool is_job = spank_context() == S_CTX_ALLOCATOR;
    if (!options.empty() || (is_job && !variable(join::request_variable).empty())) {
        const join::Changes changes = ask_helper(options, settings);
        unset_all(join::component_request_prefix);
        // A job with any option of its own inherits nothing of the environment.
        if (is_job ? !options.empty()
                   : std::any_of(options.begin(), options.end(), replaces_image)) {
            unset_all(join::script_prefix);
            unset_all(join::exported_prefix);
        }
        apply(changes);
        save_option::check(is_job && !is_sbatch());
    } else if (is_sbatch()) {
        // The script's steps may name images, and --export may drop what chooses the stores.
        try {
            apply(ask_helper(options, settings));
        } catch (const Error& error) {
            // A job on the host does not depend on the helper.
            slurm_verbose("brolga: %s", error.what());
        }
    }
    unsetenv(join::save_pending_variable);
    latest_request = variable(join::request_variable);
    latest_has_image = is_container(latest_request) && has_image(current_variables());
    if (is_job) {
        unsetenv(batch_marker);
    }
    if (is_sbatch() && is_container(latest_request)) {
        spank_job_control_setenv(spank, batch_marker + std::strlen("SLURM_SPANK_"), "1", 1);
        if (settings.guard) {
            guard::arm_batch_script();
        }
    }
    note_directory();
}

/// All components share one set of variables, so a later one that differs gets its own request.
void submit_later_component(const GivenOptions& options, unsigned group, const Settings& settings) {
    const bool is_step = spank_context() == S_CTX_LOCAL;
    const bool in_plain_job =
        !variable("SLURM_JOB_ID").empty() && variable("SLURM_HET_SIZE").empty();
    if (is_step) {
        save_option::defer_replacement();
    }
    bool is_named = !variable(join::named_variable).empty();
    if (!options.empty()) {
        const Variables given = ask_helper(options, settings).set;
        latest_request = value_or(given, join::request_variable);
        is_named = given.contains(join::named_variable);
        latest_has_image = has_image(given);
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
    const std::string name =
        join::component_request_prefix + std::to_string(is_step ? group : components - 1);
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
void pass_on_host_files() {
    if (has_slurm_option("bcast")) {
        setenv(join::broadcast_variable, "1", 1);
    }
    // All components share the variable, but not their prologs or their containers.
    if (const std::string prolog = slurm_option("task-prolog");
        components == 1 && !prolog.empty()) {
        setenv(join::prolog_variable, prolog.c_str(), 1);
    } else {
        unsetenv(join::prolog_variable);
    }
}

/// What the latest component of a step needs, if it has a container.
void prepare_step(const Settings& settings) {
    guard::set_task_prolog(false);
    if (!is_container(latest_request)) {
        return;
    }
    if (has_slurm_option("wait-for-children")) {
        throw Error("--wait-for-children would wait for ever, for the container's own processes",
                    "leave it out, and have the command wait for its children");
    }
    pass_on_host_files();
    // For these, Slurm does not run the command that `prepare_launch` marks.
    if (settings.guard && latest_has_image &&
        (components > 1 || has_slurm_option("multi-prog") || has_slurm_option("bcast"))) {
        guard::set_task_prolog(true);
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
    const bool is_step = spank_context() == S_CTX_LOCAL;
    GivenOptions options = take_options();
    // A component that is on the host leaves them to the next that has an image.
    if (components == 0 || has_option(options, "container-image")) {
        spend_pyxis_variables(options, settings);
    }
    if (!options.empty() && !asks_for_host(options)) {
        check_access(settings, "");
    }
    const unsigned group = is_step ? next_component_group() : 0;
    if (components++ == 0) {
        submit_first_component(spank, options, settings);
    } else {
        submit_later_component(options, group, settings);
    }
    if (is_step) {
        prepare_step(settings);
        const bool is_in_job = !variable("SLURM_JOB_ID").empty() || has_slurm_option("jobid");
        jobs_variables =
            latest_has_image && is_in_job && components == 1 && variable("SLURM_HET_SIZE").empty()
                ? std::optional(current_variables())
                : std::nullopt;
    }
    if (is_container(latest_request)) {
        pass_on_exports();
        if (is_sbatch()) {
            drop_unexported_changes();
        }
        if (!is_step || variable("SLURM_JOB_ID").empty()) {
            guard::require_feature(settings);
        }
        if (settings.option != Settings().option) {
            setenv(join::option_name_variable, settings.option.c_str(), 1);
        }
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
    uint32_t step = 0;
    spank_get_item(spank, S_JOB_STEPID, &step);
    const std::string label = std::to_string(job) + "." + std::to_string(step);
    if (uint32_t nodes = 0;
        spank_get_item(spank, S_JOB_NNODES, &nodes) != ESPANK_SUCCESS || nodes > 1) {
        save_option::defer_replacement(label);
    }
    save_option::conclude_at_exit(label);
    if (settings.guard && !is_multi_prog(argc, argv)) {
        const auto copy = slurm_xstrdup != nullptr ? slurm_xstrdup : strdup;
        argv[0] = copy((std::string(guard_prefix) + argv[0]).c_str());
    }
    if (!variable(join::named_variable).empty()) {
        spawn_detached(
            {.argv = {installed_path(join::helper_program), "start-holder", std::to_string(job)},
             .env = current_variables()});
    } else if (jobs_variables) {
        spawn_detached(
            {.argv = {installed_path(join::helper_program), "start-shelf", std::to_string(job),
                      std::to_string(step), std::to_string(getpid()), settings.site_directory},
             .env = *jobs_variables,
             .directory = "/"});
    }
}

}  // namespace brolga::plugin::client
