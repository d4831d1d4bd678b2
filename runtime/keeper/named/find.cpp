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

/// Empty unless `name` is JOB.STEP for a step of this job that has a container of its own here.
Fd connect_to_step(uint32_t job, const std::string& name) {
    const std::string prefix = fmt::format("{}.", job);
    if (!name.starts_with(prefix)) {
        return {};
    }
    const std::string step = name.substr(prefix.size());
    const auto number = parse_number<uint32_t>(step);
    return connect_to_own(job, step_kind, number ? step_label(*number) : step);
}

/// Gives its answer, and the connection on which the container will be described, if any.
std::pair<State, Fd> ask_holder(const join::Step& step, const std::string& name, bool may_start) {
    Fd connection = may_start ? wait_for_holder(step.job)
                              : connect_to_own(step.job, holder_kind, holder_task_label);
    State state = State::has_not_started;
    if (!connection) {
        return {state, Fd()};
    }
    const ContainerWanted wanted{name, may_start ? std::optional(step) : std::nullopt};
    wire::send(connection.get(), join::encode(wanted), {STDERR_FILENO});
    if (const auto answer = wire::receive(connection.get(), Deadline::never())) {
        state = join::decode<HolderAnswer>(answer->words).state;
    } else if (connect_to_own(step.job, holder_kind, holder_task_label)) {
        // It is alive, so it has not understood.
        throw join::OtherRelease();
    }
    return {state, state == State::starting_yours ? std::move(connection)
                                                  : connect_to_own(step.job, named_kind, name)};
}

}  // namespace

Container find_named_container(const KeeperInput& input) {
    const join::Step& step = input.step;
    const std::string& name = input.request.name;
    const NameFlag flag = input.request.name_flag;
    const edf::Site::Timeouts& timeouts = input.site.timeouts;
    input.supervisor.begin("waiting for srun to start the job's \"brolga-hold\" step",
                           timeouts.start);
    State state = State::has_started;
    Fd connection = connect_to_step(step.job, name);
    if (!connection) {
        std::tie(state, connection) =
            ask_holder(step, name, input.request.environment.image && flag != NameFlag::exec);
    }
    if (!connection && state != State::has_started) {
        throw Error(fmt::format("the job has no container named {} on this node", quote(name)),
                    flag == NameFlag::exec
                        ? "the flag \"exec\" only joins one that another step has started"
                        : "the first step to use a name on a node must also give an image");
    }
    if (connection && flag == NameFlag::create && state != State::starting_yours) {
        throw Error(fmt::format("the job already has a container named {}", quote(name)),
                    "leave out the flag \"create\" to join it, or use another name");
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
