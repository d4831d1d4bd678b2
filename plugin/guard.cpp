#include "plugin/guard.hpp"

#include <cstdlib>

#include "join/protocol.hpp"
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
    // Slurm reads "a|b&c" from left to right, and uses --prefer in place of --constraint if it can.
    const auto extend = [&](const char* option) {
        const std::string given = slurm_option(option);
        if (!("&" + given).ends_with("&" + settings.feature)) {
            set_slurm_option(option, given + (given.empty() ? "" : "&") + settings.feature);
        }
    };
    extend("constraint");
    if (!slurm_option("prefer").empty()) {
        extend("prefer");
    }
}

void arm_batch_script() {
    setenv(join::batch_guard_variable, join::batch_guard_value, 0);
}

void disarm_batch_script() {
    const char* value = std::getenv(join::batch_guard_variable);
    if (value != nullptr && std::string_view(value) == join::batch_guard_value) {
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
