#include "runtime/keeper/keeper.hpp"

#include <csignal>

#include "base/log.hpp"
#include "base/text.hpp"
#include "runtime/keeper/container/launch.hpp"
#include "runtime/keeper/pod/life_cycle.hpp"

namespace brolga::runtime {

namespace {

/// Lets the supervisor interrupt an import, which then removes its partial files.
void allow_interruption(const Assignment& assignment) {
    std::signal(SIGTERM, [](int) { parallax::interrupted = true; });
    sigset_t terminate;
    sigemptyset(&terminate);
    sigaddset(&terminate, SIGTERM);
    sigprocmask(SIG_UNBLOCK, &terminate, nullptr);
    wire::send(assignment.channel, {"importing"});
}

Plan plan_and_hold(const Assignment& assignment, const Request& request) {
    const edf::Site& site = assignment.site;
    assignment.report_phase("looking for the image in the stores", site.timeouts.start);
    const auto before_import = [&] {
        assignment.report_phase("importing the image", site.timeouts.import);
        allow_interruption(assignment);
    };
    Plan plan = make_plan(request, assignment.step, site, before_import, assignment.held);
    block_signals();
    wire::send(assignment.channel, {"holding", plan.held.mark});
    return plan;
}

void keep_one(const Assignment& assignment, const Plan& plan, Phases& timer) {
    const edf::Site::Timeouts& timeouts = assignment.site.timeouts;
    Filesystems filesystems(assignment.site, &assignment.step);
    filesystems.show_damage(!assignment.held);
    Launch launch(assignment, plan, filesystems);
    launch.prepare(assignment.enter_isolation());
    assignment.record("features", joined(launch.features(), ","));
    timer.finished("prepare");

    launch.start(assignment.layer);
    timer.finished("mount");

    assignment.report_phase("waiting for Podman, its hooks or the image's entrypoint",
                            timeouts.start);
    launch.await();
    timer.finished("podman");

    const join::Ticket ticket = launch.admit();
    const bool graceful = launch.needs_graceful_stop();
    timer.finished("ticket");
    assignment.report_ready(ticket, launch.container(), graceful);
    assignment.watch(launch.container(), filesystems.servers(), [&] { plan.held.renew(); });
    launch.stop(Deadline::after(timeouts.stop));
}

}  // namespace

void keep_container(const Assignment& assignment) {
    const edf::Site& site = assignment.site;
    Phases timer(assignment);
    const Plan plan = plan_and_hold(assignment, assignment.request);
    if (plan.environment.switched_on("com.sarus.perfmon")) {
        log::set_verbose(true);
    }
    assignment.record("image", plan.image().name);
    assignment.record("digest", plan.image().digest);
    timer.finished("image");
    if (!plan.environment.image) {
        assignment.report_ready(make_ticket(plan.environment, assignment.step, {}), {}, false);
        return;
    }
    if (plan.request.pod) {
        keep_pod(assignment, plan, timer, [&](const Request& request) {
            // Decoding is what checks a member's digest, pin and pull policy.
            return plan_and_hold(assignment, decode_request(encode(request)));
        });
        return;
    }
    assignment.report_phase("mounting the image", site.timeouts.start);
    keep_one(assignment, plan, timer);
}

}  // namespace brolga::runtime
