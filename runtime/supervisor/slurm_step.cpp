#include "runtime/supervisor/slurm_step.hpp"

#include <sched.h>
#include <sys/syscall.h>

#include "base/error.hpp"
#include "base/layout.hpp"
#include "base/process.hpp"
#include "base/text.hpp"
#include "runtime/common/request.hpp"
#include "runtime/jobs/discovery.hpp"
#include "runtime/keeper/named/join.hpp"
#include "runtime/supervisor/supervisor.hpp"

namespace brolga::runtime {

namespace {

using namespace std::chrono_literals;

/// The helper starts with one task's CPUs and memory policy, but works for all of them.
void take_whole_step(const Variables& variables) {
    constexpr size_t most_cpus = 8192;
    std::vector<cpu_set_t> cpus(most_cpus / CPU_SETSIZE);
    const size_t size = cpus.size() * sizeof(cpu_set_t);
    const bool has_masks = value_or(variables, "SLURM_CPU_BIND_TYPE").starts_with("mask_cpu");
    const std::string masks = has_masks ? value_or(variables, "SLURM_CPU_BIND_LIST") : "";
    for (const std::string& mask : split(masks, ',')) {
        for (size_t digit = 0; digit < mask.size(); ++digit) {
            const unsigned bits =
                parse_number<unsigned>(mask.substr(mask.size() - 1 - digit, 1), 16).value_or(0);
            for (unsigned bit = 0; bit < 4; ++bit) {
                if ((bits >> bit & 1U) != 0) {
                    CPU_SET_S(digit * 4 + bit, size, cpus.data());
                }
            }
        }
    }
    // Without masks, slurmstepd's own CPUs, which the step's cgroup narrows if there is one.
    if (CPU_COUNT_S(size, cpus.data()) > 0 ||
        sched_getaffinity(getppid(), size, cpus.data()) == 0) {
        sched_setaffinity(0, size, cpus.data());
    }
    syscall(SYS_set_mempolicy, 0, nullptr, 0);
}

}  // namespace

void supervise_step(Fd question, Fd lifeline, Fd saver) {
    block_signals();
    Supervision supervision{
        .asker = std::move(question), .lifeline = std::move(lifeline), .saver = std::move(saver)};
    try {
        const auto message = wire::receive(supervision.asker.get(), Deadline::after(60s));
        if (!message) {
            return;
        }
        const join::Step& step = supervision.step = join::decode<join::Step>(message->words);
        take_whole_step(step.variables);
        supervision.request = decode_request(step.request);
        if (supervision.request->name.empty()) {
            supervision.listener = advertise(step.job, step_kind, step_label(step.step));
        } else {
            if (step.step == join::batch_step) {
                spawn_detached({.argv = {installed_path(join::helper_program), "start-holder",
                                         std::to_string(step.job)},
                                .env = step.variables});
            }
            supervision.keeper = join_named_container;
        }
    } catch (const std::exception& error) {
        wire::send(supervision.asker.get(), join::failure(error));
        return;
    }
    supervise(std::move(supervision));
}

}  // namespace brolga::runtime
