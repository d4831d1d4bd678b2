#pragma once

#include <memory>

#include "join/lifeline.hpp"
#include "join/protocol.hpp"
#include "join/rendezvous.hpp"
#include "plugin/spank.hpp"

namespace brolga::plugin::node {

/// Made in slurmstepd, and inherited by its tasks.
struct StepState {
    bool wants_container = false;
    bool saves = false;
    uint32_t tasks = 0;
    uint32_t tasks_ended = 0;
    std::unique_ptr<join::Lifeline> lifeline;
    std::unique_ptr<join::Rendezvous> rendezvous;
};

inline StepState& step_state() {
    static StepState state;
    return state;
}

inline bool has_variable(spank_t spank, const char* name) {
    char first = 0;
    return spank_getenv(spank, name, &first, 1) != ESPANK_ENV_NOEXIST;
}

}  // namespace brolga::plugin::node
