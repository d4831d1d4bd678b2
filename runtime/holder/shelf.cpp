#include "runtime/holder/shelf.hpp"

#include <csignal>

#include "base/text.hpp"
#include "edf/annotations.hpp"
#include "edf/edf.hpp"
#include "parallax/fuse/command.hpp"
#include "parallax/fuse/shelf.hpp"
#include "runtime/common/request.hpp"
#include "runtime/jobs/discovery.hpp"
#include "runtime/jobs/holder_protocol.hpp"
#include "runtime/jobs/slurm_jobs.hpp"

namespace brolga::runtime {

namespace {

using namespace std::chrono_literals;

/// A step that is over sooner has read too little to be worth a step of ours.
constexpr auto short_step = 250ms;

bool wants_shelf(const Variables& variables, const std::string& site_directory) {
    const edf::Site site = edf::load_site(site_directory);
    const Request request = decode_request(value_or(variables, join::request_variable));
    return request.environment.image && parallax::fuse::is_own_server({site.runtime.squashfuse}) &&
           !edf::is_switched_off(edf::apply_site(request.environment, site, {variables, "/"}),
                                 edf::reuse_annotation);
}

}  // namespace

int launch_shelf(uint32_t job, uint32_t step, pid_t srun, const std::string& site_directory) {
    const Variables variables = current_variables();
    const bool is_in_script = variables.contains("SLURMD_NODENAME") &&
                              value_or(variables, "SLURM_JOB_ID") == std::to_string(job);
    if (is_in_script && value_or(variables, "SLURM_JOB_NUM_NODES") == "1") {
        // The script's own step lasts as long as the job, and is on its only node.
        const Fd script =
            open_process(parse_number<pid_t>(value_or(variables, "SLURM_TASK_PID")).value_or(0));
        return script && !connect_to_own(job, holder_kind, shelf_label) &&
                       wants_shelf(variables, site_directory)
                   ? keep_shelf(job, script.get())
                   : 0;
    }
    // Most scripts for several nodes have only one step.
    const Fd launcher = open_process(srun);
    if ((is_in_script && step == 0) || !launcher ||
        wait_readable({launcher.get()}, Deadline::after(short_step))) {
        return 0;
    }
    const Fd role = claim_role(job, shelf_launcher_label);
    if (role && wants_shelf(variables, site_directory)) {
        const RunningJob running = own_running_jobs(job).at(job);
        const Process shelves =
            spawn(helper_step(running, on_every_node(running.nodes, "brolga-mounts"),
                              {"shelf", std::to_string(job)}));
        while (wait_readable({shelves.fd(), role.get()}, Deadline::never()) == 1) {
            wire::accept_own(role.get());
        }
    }
    return 0;
}

int keep_shelf(uint32_t job, int owner) {
    block_signals();
    const Fd terminated = catch_signals({SIGTERM});
    const Fd listener = claim_role(job, shelf_label);
    parallax::fuse::Shelf shelf;
    // Each is answered when it has spoken, as a step connects well before its server asks.
    std::vector<Fd> callers;
    while (listener) {
        std::vector<int> watched{terminated.get(), owner};
        for (const Fd& caller : callers) {
            watched.push_back(caller.get());
        }
        watched.push_back(listener.get());
        const size_t event = wait_readable(watched, Deadline::never()).value_or(0);
        if (event < 2) {
            break;
        }
        if (watched[event] != listener.get()) {
            shelf.answer(watched[event]);
            callers.erase(callers.begin() + static_cast<ptrdiff_t>(event - 2));
        } else if (Fd caller = wire::accept_own(listener.get())) {
            callers.push_back(std::move(caller));
        }
    }
    return 0;
}

}  // namespace brolga::runtime
