#pragma once

#include "hooks/keeper/setup.hpp"
#include "join/ticket.hpp"
#include "runtime/keeper/container/plan.hpp"

// The variables that go into a container through Podman, and what comes back from its anchor.
namespace brolga::runtime {

/// The variables that a step's container starts with, before any hook or entrypoint.
Variables starting_variables(const edf::Environment& resolved, const Variables& job,
                             const parallax::Image& image);

/// All of a launch that the hooks need but its directories.
hooks::PlannedContainer describe_for_hooks(const edf::Environment& resolved, const edf::Site& site,
                                           Variables variables);

/// The container's starting variables, less those that Podman cannot carry or has no use for.
Variables podman_variables(const Plan& plan, const join::Step& step, const std::string& home);

/// What hooks, CDI and the entrypoint meant to change, going by what the anchor has `reported`.
join::Changes find_additions(const Plan& plan, const join::Step& step, const Variables& given,
                             const Variables& reported, const std::string& home);

}  // namespace brolga::runtime
