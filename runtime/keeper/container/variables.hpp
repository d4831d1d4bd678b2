#pragma once

#include "join/ticket.hpp"
#include "runtime/common/plan.hpp"

// The variables that go into a container through Podman, and what comes back from its anchor.
namespace brolga::runtime {

/// The container's starting variables, less those that Podman cannot carry or has no use for.
Variables podman_variables(const Plan& plan, const join::Step& step, const std::string& home);

/// What hooks, CDI and the entrypoint meant to change, going by what the anchor has `reported`.
join::Changes find_additions(const Plan& plan, const join::Step& step, const Variables& given,
                             const Variables& reported, const std::string& home);

}  // namespace brolga::runtime
