#pragma once

#include <string>
#include <utility>

#include "hooks/injector.hpp"

// The few things that a feature's file cannot describe, and names with its `action` key.
// Each is in action_NAME.cpp.
namespace brolga::hooks {

/// If the image has a newer CUDA driver library that suits the host's kernel module, has the loader
/// use it and its companions, and takes the host's out of `offer`.
void use_cuda_compat(Injector& injector, Image& image, Offer& offer, const Feature& feature,
                     const Annotations& annotations);

using PortRange = std::pair<int, int>;

/// The ports that the kernel hands out to connections.
PortRange ephemeral_ports();
/// What torch.distributed and torchrun need to meet, from Slurm's variables.
Variables pytorch_variables(const Variables& job, PortRange ephemeral);

Variables mps_variables(const std::string& state_directory);
std::string mps_directory(const std::string& state_directory);
void start_mps(const Feature& feature, const std::string& state_directory);
/// Does nothing if MPS was not started.
void stop_mps(const std::string& state_directory);

}  // namespace brolga::hooks
