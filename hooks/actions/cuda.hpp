#pragma once

#include <optional>
#include <string>

#include "hooks/injection/injector.hpp"
#include "hooks/selection/selector.hpp"

// What is particular to NVIDIA's driver. cuda_driver.cpp puts these parts together.
namespace brolga::hooks {

/// The driver that a container's programs will get.
struct CudaDriver {
    /// Of the host's, such as "550.54.15".
    std::string version;
    /// The newest CUDA that it runs, such as "12.4"; empty if unknown.
    std::string cuda;
    /// "geforce" or "titan"; empty for the brands that have forward compatibility.
    std::string brand;
};

/// An image's forward-compatibility driver (cuda_compat.cpp).
struct CudaCompat {
    std::string directory;
    std::vector<Binary> libraries;
    /// As `CudaDriver::cuda`.
    std::string cuda;
    /// Why it cannot be used with the host's kernel module; empty if it can.
    std::string obstacle;
};

std::optional<CudaCompat> find_cuda_compat(ImageLibraries& image, const Variables& variables,
                                           const CudaDriver& host);

/// Whether `driver` meets the value of an NVIDIA_REQUIRE_* variable: alternatives separated by
/// spaces, each of conditions separated by commas. Throws if it is not written like that.
bool meets_requirement(const CudaDriver& driver, const std::string& requirement);

/// What the image needs of the driver and does not get; nothing if all is well.
std::optional<std::string> unmet_cuda_need(const CudaDriver& driver, ImageLibraries& image,
                                           const Variables& variables);

}  // namespace brolga::hooks
