#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/variables.hpp"
#include "join/message.hpp"

// What the plugin and the helper program say to each other.
namespace brolga::join {

inline constexpr const char* helper_program = "libexec/brolga/brolga-helper";

// These travel from the submitting command to the nodes. Names that start with SLURM survive
// --export=NONE.

/// The request, which only the helper reads.
inline constexpr const char* request_variable = "SLURM_BROLGA_REQUEST";
/// Followed by a number: the request for that component of a heterogeneous job.
inline constexpr const char* component_request_prefix = "SLURM_BROLGA_REQUEST_HET_GROUP_";
/// The request that asks for the host.
inline constexpr const char* host_request = "none";
/// Set if the request names its container.
inline constexpr const char* named_variable = "SLURM_BROLGA_NAMED";
/// Where the command was typed, which tells whether --chdir was given.
inline constexpr const char* directory_variable = "SLURM_BROLGA_DIRECTORY";
// What a script inside a container has changed, for the steps that inherit its environment: the
// names of its variables ("-NAME" if unset), values that the host's srun could not carry under
// their own names, and its working directory (a line for each, if srun's components differ).
inline constexpr const char* script_prefix = "SLURM_BROLGA_SCRIPT_";
inline constexpr const char* script_names_variable = "SLURM_BROLGA_SCRIPT_NAMES";
inline constexpr const char* script_value_prefix = "SLURM_BROLGA_SCRIPT_VALUE_";
inline constexpr const char* script_directory_variable = "SLURM_BROLGA_SCRIPT_DIRECTORY";
/// Followed by a name: the value that --export gave it, which beats the image's and the EDF's.
inline constexpr const char* exported_prefix = "SLURM_BROLGA_EXPORTED_";
/// What the site calls --environment, if it has renamed it.
inline constexpr const char* option_name_variable = "SLURM_BROLGA_OPTION";
/// sbatch gives srun's --threads this value, which is no number, and the plugin takes it away
/// again. So a script that a node without the plugin has started on its host can run no step.
inline constexpr const char* batch_guard_variable = "SLURM_THREADS";
inline constexpr const char* batch_guard_value = "the-brolga-plugin-is-not-loaded-on-this-node";
// The rest are for one step, and are not inherited.
inline constexpr const char* save_variable = "SLURM_BROLGA_SAVE";
inline constexpr const char* broadcast_variable = "SLURM_BROLGA_BCAST";
inline constexpr const char* prolog_variable = "SLURM_BROLGA_TASK_PROLOG";

/// Pyxis's variables, which stand for its options and are spent once the request is made.
inline constexpr const char* pyxis_prefix = "PYXIS_CONTAINER_";

/// Has the plugin print, as srun, sbatch or salloc ends, every option that the command takes: a
/// line each of the mark, the long name, and getopt's `has_arg` and `val`.
inline constexpr const char* list_options_variable = "SLURM_BROLGA_LIST_OPTIONS";
inline constexpr std::string_view option_mark = "brolga-option";

/// The helper's descriptors: the one it is asked and answers on, and one that closes when the step
/// is over.
inline constexpr int question_fd = 3;
inline constexpr int lifeline_fd = 4;

inline constexpr uint32_t batch_step = 0xfffffffb;
inline constexpr uint32_t extern_step = 0xfffffffc;
inline constexpr uint32_t interactive_step = 0xfffffffa;

/// What Slurm knows about a step on one node. Outside Slurm, `job` is 0.
struct Step {
    uint32_t job = 0;
    uint32_t step = 0;
    std::string request;
    std::string site_directory;
    /// The leading task's.
    Variables variables;
    std::string directory;
    std::string command;
    /// From slurm.conf: TaskProlog and TmpFS.
    std::string task_prolog;
    std::string temporary_directory;
    /// The whole command line.
    std::vector<std::string> arguments;
};
BROLGA_MESSAGE(Step, job, step, request, site_directory, variables, directory, command, task_prolog,
               temporary_directory, arguments);

/// One use of srun, sbatch or salloc. The answer is the `Changes` that carry its request to the
/// nodes.
struct Submit {
    /// In the order given, as "name=value".
    std::vector<std::string> options;
    std::string site_directory;
    /// sbatch or salloc, as opposed to srun.
    bool is_job = false;
    /// An earlier job may yet make the image.
    bool has_dependency = false;
};
BROLGA_MESSAGE(Submit, options, site_directory, is_job, has_dependency);

/// From the last task of a step that saves its container.
struct SaveNow {
    bool step_succeeded = false;
};
BROLGA_MESSAGE(SaveNow, step_succeeded);

/// The answer to that.
struct Saved {};
BROLGA_MESSAGE(Saved);

struct SocketPair {
    Fd ours;
    Fd theirs;
};
SocketPair make_socket_pair();

/// What Slurm calls this node, or else its host name.
std::string node_name(const Variables& variables);

/// The user's own value of `batch_guard_variable`, which follows the guard; nothing if they had
/// none.
std::optional<std::string> without_batch_guard(const Variables& variables);

}  // namespace brolga::join
