#include "runtime/save.hpp"

#include <fmt/core.h>
#include <sys/prctl.h>

#include <csignal>

#include "base/atomic_file.hpp"
#include "base/error.hpp"
#include "base/text.hpp"
#include "hooks/hooks.hpp"
#include "parallax/convert/image_file.hpp"

namespace brolga::runtime {

void save_container(const Container& container, const std::string& path) {
    AtomicFile file(path);
    // In the keeper's namespaces every file can be read, and no mount hides any.
    Process writer = fork_process([&] {
        join::enter_namespaces(container.keeper);
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        hooks::Residue residue = hooks::residue_in(container.root);
        residue.added.insert(residue.added.end(), container.furnishings.begin(),
                             container.furnishings.end());
        parallax::convert_directory(container.root, container.image.config, file.fd(), {},
                                    residue.added, residue.restored);
        return 0;
    });
    if (writer.wait(Deadline::never()) != 0) {
        throw Error("the container was not saved to " + quote(path));
    }
    file.commit();
}

void save_if_asked(const join::Step& step, const Container& container) {
    std::string path = value_or(step.variables, join::save_variable);
    if (path.empty() || value_or(step.variables, "SLURM_NODEID", "0") != "0") {
        return;
    }
    if (path.ends_with('/')) {
        path += step.step == join::batch_step ? fmt::format("{}.sqsh", step.job)
                                              : fmt::format("{}.{}.sqsh", step.job, step.step);
    }
    save_container(container, path);
}

}  // namespace brolga::runtime
