#include "runtime/keeper/named/find.hpp"

#include <fmt/core.h>

#include <thread>

#include "base/text.hpp"
#include "runtime/jobs/discovery.hpp"
#include "runtime/jobs/holder_protocol.hpp"

namespace brolga::runtime {

namespace {

using namespace std::chrono_literals;
using State = HolderAnswer::State;

/// The holder step is launched beside ours, and nothing can signal its arrival.
Fd wait_for_holder(uint32_t job) {
    for (auto pause = 2ms;; pause = std::min(pause * 2, 100ms)) {
        if (Fd connection = connect_to_own(job, holder_kind, holder_task_label)) {
            return connection;
        }
        std::this_thread::sleep_for(pause);
    }
}

}  // namespace

Container find_named_container(const KeeperInput& input, const std::string& name, bool may_start) {
    const join::Step& step = input.step;
    const edf::Site::Timeouts& timeouts = input.site.timeouts;
    input.supervisor.begin("waiting for srun to start the job's \"brolga-hold\" step",
                           timeouts.start);
    Fd connection = may_start ? wait_for_holder(step.job)
                              : connect_to_own(step.job, holder_kind, holder_task_label);
    State state = State::has_not_started;
    if (connection) {
        const ContainerWanted wanted{name, may_start ? std::optional(step) : std::nullopt};
        wire::send(connection.get(), join::encode(wanted), {STDERR_FILENO});
        if (const auto answer = wire::receive(connection.get(), Deadline::never())) {
            state = join::decode<HolderAnswer>(answer->words).state;
        } else if (connect_to_own(step.job, holder_kind, holder_task_label)) {
            // It is alive, so it has not understood.
            throw join::OtherRelease();
        }
        if (state != State::starting_yours) {
            connection = connect_to_own(step.job, named_kind, name);
        }
    }
    if (!connection && state != State::has_started) {
        throw Error(fmt::format("the job has no container named {} on this node", quote(name)),
                    "the first step to use a name on a node must also give an image");
    }
    // Its own supervisor keeps the time-outs, and tells us of a failure.
    input.supervisor.begin("waiting for the named container", timeouts.import + 4 * timeouts.start);
    auto container =
        connection ? read_description(connection.get(), Deadline::never()) : std::nullopt;
    if (!container) {
        throw Error(fmt::format("the container named {} was stopped, and its changes are lost",
                                quote(name)),
                    "it may have run out of memory, or the \"brolga-hold\" step was cancelled; "
                    "use another name to start afresh");
    }
    return std::move(*container);
}

}  // namespace brolga::runtime
