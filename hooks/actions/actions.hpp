#pragma once

#include <string>
#include <utility>

#include "hooks/injection/injector.hpp"
#include "hooks/selection/selector.hpp"

// The few things that a feature's file cannot describe, and names with its `action` key.
namespace brolga::hooks {

/// Trims `host_parts` to what the container is to get of the host's driver, and has the loader use
/// the image's forward-compatibility driver where that suits. Throws if the job has GPUs that the
/// image could not use.
void fit_cuda_driver(Injector& injector, RootFs& host, ImageLibraries& image, const Choice& choice,
                     const ContainerConfig& container, HostParts& host_parts);

/// For a GPU step on several nodes whose NCCL has no way to their fast network (slow_network.cpp).
std::optional<std::string> slow_network_warning(Catalogue& catalogue, Selector& selector,
                                                const ContainerConfig& container,
                                                ImageLibraries& image, const ContainerEdits& edits);

using PortRange = std::pair<int, int>;

/// The ports that the kernel hands out to connections.
PortRange ephemeral_ports();
/// What torch.distributed and torchrun need to meet, from Slurm's variables.
Variables pytorch_variables(const Variables& job, PortRange ephemeral);

/// Lists the GPUs that a container's MPS daemon serves, for the later steps that join it.
inline constexpr const char* mps_gpus_variable = "BROLGA_MPS_GPUS";

/// The GPUs that a daemon started from here would serve. Throws if other tasks have others.
std::string gpus_for_mps(RootFs& host, Catalogue& catalogue, const Variables& job);
Variables mps_variables(const std::string& state_directory);
std::string mps_directory(const std::string& state_directory);
void start_mps(const Feature& feature, const std::string& state_directory);
/// Does nothing if MPS was not started.
void stop_mps(const std::string& state_directory);

}  // namespace brolga::hooks
