#include "runtime/keeper/container/ticket.hpp"

#include "base/text.hpp"
#include "edf/slurm_variables.hpp"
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

}  // namespace

join::Ticket make_ticket(const edf::Environment& resolved, const join::Step& step,
                         Container& container, const hooks::StepDefaults& defaults) {
    join::Ticket ticket{.pid = container.anchor, .as_root = container.as_root};
    // One ticket serves all tasks, so what differs between them stays a placeholder.
    Variables job = step.variables;
    for (auto& [name, value] : job) {
        if (edf::is_task_variable(name)) {
            value = join::placeholder(name);
            ticket.placeholders.push_back(name);
        }
    }
    Variables variables = starting_variables(resolved, job, container.image);
    container.additions.apply_to(variables);
    defaults.add_to(variables);
    keep_script_changes(variables, job);
    if (resolved.image) {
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
