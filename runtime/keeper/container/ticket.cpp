#include "runtime/keeper/container/ticket.hpp"

#include <fcntl.h>
#include <fmt/core.h>

#include "base/error.hpp"
#include "base/fd_path.hpp"
#include "base/log.hpp"
#include "base/text.hpp"
#include "edf/slurm_variables.hpp"
#include "runtime/keeper/container/host_software.hpp"
#include "runtime/keeper/container/start_directory.hpp"
#include "runtime/keeper/container/variables.hpp"

namespace brolga::runtime {

namespace {

void keep_script_changes(Variables& variables, const Variables& job) {
    for (const std::string& entry : split(value_or(job, join::script_names_variable), ' ')) {
        const bool was_unset = entry[0] == '-';
        const std::string name = entry.substr(was_unset ? 1 : 0);
        if (job.contains(join::exported_prefix + name)) {
            continue;
        }
        const auto carried = job.find(join::script_value_prefix + name);
        const auto own = carried != job.end() ? carried : job.find(name);
        // What the script unset and the step has again is Slurm's doing, as a task's GPUs are.
        if (own != job.end() && !(was_unset && edf::is_loader_variable(name))) {
            variables[name] = own->second;
        } else if (was_unset) {
            variables.erase(name);
        }
    }
}

/// What the image, the EDF or --export has set is meant for the container, and stays.
void leave_out_host_software(Variables& variables, const edf::Environment& resolved,
                             const Variables& job, const Container& container, int host_root) {
    const Fd root = open_root_of(container.anchor);
    const PathTests tests{
        .container_has =
            [&](const std::string& path) {
                return is_under_mount(path, container.mounts) ||
                       open_in_root(root.get(), path, O_PATH);
            },
        .host_has =
            [&](const std::string& path) {
                return host_root < 0 ? exists_on_host(path)
                                     : static_cast<bool>(open_in_root(host_root, path, O_PATH));
            }};
    // srun's own level is 3.
    const bool is_verbose = log::verbose() || (parse_number<int>(value_or(job, "SRUN_DEBUG")) > 3 &&
                                               value_or(job, "SLURM_NODEID") == "0");
    for (const auto& [name, reason] :
         host_software_variables(job, value_or(variables, "PATH"), tests)) {
        if (!resolved.env.contains(name) && !container.image.config.env.contains(name) &&
            !job.contains(join::exported_prefix + name) && variables.erase(name) > 0 &&
            is_verbose) {
            log::info(fmt::format("the host's {} is left out, as {}", name, reason));
        }
    }
}

/// Slurm runs it once the task has entered, and would not say where it has looked.
void require_task_prolog(const join::Step& step, const Container& container) {
    const std::string prolog = value_or(step.variables, join::prolog_variable);
    if (prolog.starts_with('/') &&
        !open_in_root(open_root_of(container.anchor).get(), prolog, O_PATH)) {
        throw Error(fmt::format("the task prolog {} is not in the container", quote(prolog)),
                    "--task-prolog runs inside the container, so mount the file");
    }
}

}  // namespace

join::Ticket make_ticket(const edf::Environment& resolved, const join::Step& step,
                         Container& container, const hooks::StepDefaults& defaults, int host_root) {
    join::Ticket ticket{
        .pid = container.anchor, .as_root = container.as_root, .unshared = container.unshared};
    // One ticket serves all tasks, so what differs between them stays a placeholder.
    Variables job = step.variables;
    for (auto& [name, value] : job) {
        if (edf::is_task_variable(name)) {
            value = join::placeholder(name);
            ticket.placeholders.push_back(name);
        }
    }
    Variables variables = starting_variables(resolved, job, container.image);
    if (resolved.image) {
        leave_out_host_software(variables, resolved, job, container, host_root);
    }
    container.additions.apply_to(variables);
    defaults.add_to(variables);
    keep_script_changes(variables, job);
    if (resolved.image) {
        require_task_prolog(step, container);
        ticket.directory = choose_directory(resolved, step, container);
        variables["PWD"] = ticket.directory;
    } else if (resolved.workdir) {
        variables["PWD"] = ticket.directory = resolved.workdir->value;
    }
    ticket.changes = join::Changes::between(job, variables);
    container.variables = step.variables;
    join::changes_for(ticket, step.variables).apply_to(container.variables);
    container.working_directory = ticket.directory;
    return ticket;
}

}  // namespace brolga::runtime
