#include "runtime/keeper/container/image_use.hpp"

#include <fmt/core.h>

#include <csignal>

#include "base/process.hpp"
#include "runtime/results/output_file.hpp"

namespace brolga::runtime {

Plan plan_supervised(const KeeperInput& input, const Request& request) {
    const edf::Site& site = input.site;
    input.supervisor.begin("looking for the image in the stores", site.timeouts.start);
    const auto before_work = [&](const char* activity) {
        input.supervisor.begin(activity, site.timeouts.import);
        std::signal(SIGTERM, [](int) { parallax::interrupted = true; });
        sigset_t terminate;
        sigemptyset(&terminate);
        sigaddset(&terminate, SIGTERM);
        sigprocmask(SIG_UNBLOCK, &terminate, nullptr);
        input.supervisor.tell(ImportBegan{});
    };
    Plan plan = make_plan(request, input.step, site, before_work, input.outlasts_step);
    block_signals();
    input.supervisor.tell(ImageMarked{plan.acquired.mark});
    return plan;
}

std::string keep_image_files(const Container& container, const SupervisorChannel& supervisor) {
    const auto keep_open = [&](const std::string& path) {
        ImageInUse image = use_image_file(path);
        supervisor.tell(ImageFileOpened{image.retired_path});
        return fmt::format("/proc/{}/fd/{}", getpid(), image.file.release());
    };
    for (const edf::Mount& mount : container.mounts) {
        if (mount.kind == edf::Mount::Kind::squashfs) {
            keep_open(mount.source);
        }
    }
    for (const parallax::Image& image : container.companion_images) {
        if (image.digest.empty()) {
            keep_open(image.path);
        }
    }
    const parallax::Image& image = container.image;
    return image.digest.empty() ? keep_open(image.path) : image.path;
}

}  // namespace brolga::runtime
