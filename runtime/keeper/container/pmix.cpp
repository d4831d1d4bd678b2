#include "runtime/keeper/container/pmix.hpp"

#include <sched.h>

#include "base/log.hpp"

namespace brolga::runtime {

void warn_if_pmix_fails(const Container& container, const hooks::PlannedContainer& planned) {
    const bool is_cut_off = (container.unshared & CLONE_NEWNET) != 0;
    if (!(container.as_root || is_cut_off) || !planned.variables.contains("PMIX_NAMESPACE") ||
        value_or(planned.variables, "SLURM_NODEID") != "0" ||
        !hooks::image_has_library(planned, {"libpmix", "libopen-pal"})) {
        return;
    }
    // Whether an option or a variable asked for it is not known on the node.
    if (container.as_root) {
        log::warn(
            "MPI_Init will fail in this step, as Slurm's PMIx server refuses a task that calls "
            "itself root; add --no-container-remap-root, which also overrides ENROOT_REMAP_ROOT");
    }
    if (is_cut_off) {
        log::warn(
            "MPI_Init will fail in this step, as Slurm's PMIx server cannot be reached from a "
            "private network; run MPI programs without --container-unshare=net or "
            "ENROOT_UNSHARE_NET");
    }
}

}  // namespace brolga::runtime
