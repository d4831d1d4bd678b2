#include "plugin/guard.hpp"

#include <cstdlib>

#include "join/export_list.hpp"
#include "join/protocol.hpp"
#include "plugin/command_line/options.hpp"
#include "plugin/slurm_options.hpp"

namespace brolga::plugin::guard {

namespace {

/// Without arguments, it does nothing.
constexpr const char* guest_program = "/.brolga/brolga-guest";

}  // namespace

void require_feature(const Settings& settings) {
    if (settings.feature.empty()) {
        return;
    }
    // Slurm uses --prefer in place of --constraint if it can.
    const auto extend = [&](const char* option) {
        const std::string given = slurm_option(option);
        if (const std::string wanted = with_node_feature(option, given, settings.feature);
            wanted != given) {
            set_slurm_option(option, wanted);
        }
    };
    extend("constraint");
    if (!slurm_option("prefer").empty()) {
        extend("prefer");
    }
}

void arm_batch_script() {
    // The user's own value follows ours, and is put back when ours is taken off.
    const char* name = join::batch_guard_variable;
    const Variables exported = join::parse_export_list(slurm_option("export")).values;
    const std::string own = value_or(current_variables(), name, value_or(exported, name));
    setenv(name, (join::batch_guard_value + own).c_str(), 1);
}

void disarm_batch_script() {
    if (const auto own = join::without_batch_guard(current_variables())) {
        setenv(join::batch_guard_variable, own->c_str(), 1);
    } else {
        unsetenv(join::batch_guard_variable);
    }
}

void set_task_prolog(bool wanted) {
    // A component has the prolog of the one before it.
    if (slurm_option("task-prolog") == (wanted ? "" : guest_program)) {
        set_slurm_option("task-prolog", wanted ? guest_program : "");
    }
}

}  // namespace brolga::plugin::guard
