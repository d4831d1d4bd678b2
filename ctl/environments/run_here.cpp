#include "ctl/environments/run_here.hpp"

#include <filesystem>

#include "edf/edf.hpp"
#include "edf/template.hpp"
#include "edf/values.hpp"
#include "join/save_target.hpp"
#include "runtime/common/pod_logs.hpp"
#include "runtime/common/setup_image.hpp"

namespace brolga::ctl {

join::Step checked_step(runtime::Request& request, const edf::Context& context,
                        const edf::Site& site) {
    const auto check = [&](const edf::Environment& environment) {
        edf::check(edf::apply_site(environment, site, context), site, edf::Place::here);
    };
    check(request.environment);
    if (request.pod) {
        request.pod->log_directory = runtime::pod_log_directory(context.variables);
        for (const pod::Member& member : request.pod->members) {
            check(member.environment);
        }
    }
    runtime::settle_setup(request);
    request.job_directory = context.directory;
    join::Step step = runtime::local_step(request);
    step.variables = context.variables;
    step.variables.erase(join::save_variable);
    return step;
}

void add_bind(edf::Environment& environment, const std::string& source, const std::string& target,
              bool read_only, const std::string& origin) {
    const std::string path = edf::tidy_path(std::filesystem::absolute(source).native());
    const std::filesystem::path place = target.empty() ? path : target;
    edf::Mount mount{.source = edf::escape(path),
                     .target = edf::escape(edf::tidy_path(place.lexically_normal().native())),
                     .origin = {origin}};
    if (read_only) {
        mount.flags.emplace_back("ro");
    }
    edf::verify_mount(mount);
    environment.mounts.push_back(std::move(mount));
}

join::Ticket entrance_from_here(const runtime::Container& container,
                                const edf::Environment& environment, const edf::Context& context) {
    join::Ticket entrance = container.entrance();
    if (!environment.workdir) {
        entrance.directory =
            runtime::path_inside(context.directory, container.mounts).value_or(entrance.directory);
    }
    return entrance;
}

int finish(runtime::ForegroundContainer& running, int status) {
    const int supervisors = running.stop();
    return status != 0 ? status : supervisors;
}

}  // namespace brolga::ctl
