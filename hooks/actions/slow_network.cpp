// Noticing that NCCL would pass a node's fast network by.

#include <fmt/core.h>

#include "hooks/actions/actions.hpp"

namespace brolga::hooks {

namespace {

/// A fabric's feature, and the library without which nothing in an image can reach it.
const std::vector<std::pair<std::string, std::string>> fabrics{
    {"cxi", "libcxi"}, {"efa", "libfabric"}, {"infiniband", "libibverbs"}};

}  // namespace

std::optional<std::string> slow_network_warning(Catalogue& catalogue, Selector& selector,
                                                const ContainerConfig& container,
                                                ImageLibraries& image,
                                                const ContainerEdits& edits) {
    const Variables& job = container.variables;
    if (value_or(job, "SLURM_STEP_NUM_NODES", "1") == "1" || value_or(job, "SLURM_NODEID") != "0" ||
        job.contains("NCCL_NET") || edits.has("aws_ofi_nccl") ||
        catalogue.find("nccl")->switched(container.annotations) != Switch::unset) {
        return std::nullopt;
    }
    for (const auto& [fabric, library] : fabrics) {
        if (!selector.has_hardware(*catalogue.find(fabric))) {
            continue;
        }
        const bool reaches_it =
            !image.copies(library).empty() || (fabric == "infiniband" && edits.has(fabric));
        if (reaches_it || (image.copies("libnccl").empty() && image.copies("librccl").empty())) {
            break;
        }
        return fmt::format(
            "NCCL will use TCP and not this node's {}, as the image has no {}; set the annotation "
            "nccl.enabled = \"true\", or \"false\" if TCP is meant",
            fabric, library);
    }
    return std::nullopt;
}

}  // namespace brolga::hooks
