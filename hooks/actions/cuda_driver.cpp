// Fitting NVIDIA's driver to an image, and refusing a job that could not use its GPUs.

#include <dlfcn.h>
#include <fmt/core.h>
#include <unistd.h>

#include <nlohmann/json.hpp>

#include "base/error.hpp"
#include "base/process.hpp"
#include "base/text.hpp"
#include "hooks/actions/actions.hpp"
#include "hooks/actions/cuda.hpp"
#include "hooks/actions/gpu_modules.hpp"
#include "hooks/injection/compatibility.hpp"

namespace brolga::hooks {

namespace {

constexpr const char* memory_device = "/dev/nvidia-uvm";
constexpr const char* capabilities_variable = "NVIDIA_DRIVER_CAPABILITIES";

/// A part of the driver that a job can do without.
struct Capability {
    Names words;
    Names main_libraries;
    Names files;
};

const std::vector<Capability> capabilities{
    {{"video"}, {"libnvcuvid.so.1"}, {"*nvcuvid*", "*-encode*", "*-opticalflow*", "*vdpau*"}},
    {{"graphics", "display"},
     {"libEGL_nvidia.so.0", "libGLX_nvidia.so.0"},
     {"*/lib*GL*", "*/libnvidia-gl*", "*/libnvidia-egl*", "*-fbc.*", "*vulkan*", "*nvoptix*",
      "*-rtcore.*", "*/glvnd/*", "*/egl/*"}},
};

void leave_out(HostParts& host_parts, const Names& patterns) {
    std::erase_if(host_parts.libraries, [&](const HostLibrary& library) {
        return matches_any(patterns, library.file.path);
    });
    std::erase_if(host_parts.mounts,
                  [&](const Bind& bind) { return matches_any(patterns, bind.source); });
}

/// An image's own value is not followed: it is inherited from NVIDIA's base images, and CDI
/// ignores it. The EDF's names all that the job needs, and all that it gets.
void apply_capabilities(HostParts& host_parts, const ContainerConfig& container) {
    const Names asked = split(value_or(container.variables, capabilities_variable), ',');
    if (!contains(container.user_variables, capabilities_variable) || asked.empty() ||
        contains(asked, "all")) {
        return;
    }
    const Names known{"compute", "utility", "video", "graphics", "display", "compat32", "ngx"};
    for (const std::string& word : asked) {
        if (!contains(known, word)) {
            throw Error(fmt::format("{} names {}", capabilities_variable, quote(word)),
                        "write all, or some of " + joined(known, ","));
        }
    }
    for (const Capability& capability : capabilities) {
        if (std::find_first_of(asked.begin(), asked.end(), capability.words.begin(),
                               capability.words.end()) == asked.end()) {
            leave_out(host_parts, capability.files);
            continue;
        }
        for (const std::string& name : capability.main_libraries) {
            const auto main =
                std::find_if(host_parts.libraries.begin(), host_parts.libraries.end(),
                             [&](const HostLibrary& each) { return contains(each.names, name); });
            if (main == host_parts.libraries.end()) {
                throw Error(fmt::format("{} asks for {}, but the host's driver has no {}",
                                        capabilities_variable, capability.words[0], name),
                            "an admin must install that part of the driver");
            }
            main->required = true;
        }
    }
}

/// Some distributions' Vulkan and EGL files name the library by its path on the host.
void add_named_paths(HostParts& host_parts, RootFs& host) {
    for (const Bind& bind : std::vector(host_parts.mounts)) {
        const auto text = bind.source.ends_with(".json") ? host.read(bind.source) : std::nullopt;
        const auto file = nlohmann::json::parse(text.value_or(""), nullptr, false);
        for (const char* key : {"/ICD/library_path", "/layer/library_path"}) {
            const nlohmann::json::json_pointer pointer(key);
            if (file.is_object() && file.contains(pointer) && file[pointer].is_string()) {
                const std::string path = file[pointer];
                if (path.starts_with('/') && host.binary(path)) {
                    host_parts.mounts.push_back({path, path});
                }
            }
        }
    }
}

/// The library answers this without starting a GPU, which could take seconds.
std::string cuda_version_of(const Binary& library) {
    void* handle = dlopen(library.path.c_str(), RTLD_LAZY | RTLD_LOCAL);
    void* function = handle != nullptr ? dlsym(handle, "cuDriverGetVersion") : nullptr;
    int version = 0;
    if (function == nullptr || reinterpret_cast<int (*)(int*)>(function)(&version) != 0) {
        return {};
    }
    return fmt::format("{}.{}", version / 1000, version % 1000 / 10);
}

std::string consumer_brand(RootFs& host) {
    const Names files = host.glob("/proc/driver/nvidia/gpus/*/information");
    const std::string text = files.empty() ? "" : host.read(files[0]).value_or("");
    return matches("*GeForce*", text) ? "geforce" : matches("*TITAN*", text) ? "titan" : "";
}

void check_node(RootFs& host, const CudaDriver& driver) {
    if (access(memory_device, R_OK | W_OK) != 0) {
        throw SystemError(fmt::format("CUDA cannot use {}", memory_device), errno,
                          "an admin must install nvidia-modprobe, or have the node run "
                          "\"nvidia-modprobe -u -c=0\" at boot");
    }
    const std::string module(trim(host.read("/sys/module/nvidia/version").value_or("")));
    if (!module.empty() && !driver.version.empty() && module != driver.version) {
        throw Error(fmt::format("the kernel's driver is {}, but the host's libraries are {}",
                                module, driver.version),
                    "an admin must restart the node after a driver update");
    }
}

void use_compat(Injector& injector, HostParts& host_parts, const CudaCompat& compat,
                const std::string& feature) {
    for (const Binary& file : compat.libraries) {
        HostLibrary library{file, {file_name_of(file.elf->soname)}};
        std::erase_if(host_parts.libraries, [&](const HostLibrary& hosts) {
            if (!contains(hosts.names, library.names[0])) {
                return false;
            }
            for (const std::string& name : hosts.names) {
                if (name.ends_with(".so")) {
                    add_once(library.names, name);
                }
            }
            return true;
        });
        injector.prefer_image(library, feature,
                              "CUDA forward compatibility: it is newer than the host's driver",
                              true);
    }
}

/// CDI brings the driver, but leaves in use whatever the image has under the same names, and does
/// not bring what the driver's libraries need.
void keep_only_contested(HostParts& host_parts, ImageLibraries& image,
                         const std::optional<CudaCompat>& compat) {
    std::erase_if(host_parts.libraries, [&](const HostLibrary& library) {
        const std::string& name = library.file.elf->soname;
        // If the image has glibc, libcuda needs nothing else.
        const bool must_load =
            name == "libcuda.so.1" ? image.libc() != ImageLibraries::Libc::glibc : library.required;
        return !must_load && image.copies(name_of(library.file.path).stem).empty() &&
               !(compat && image.files().resolve(compat->directory + "/" + name));
    });
    host_parts.mounts.clear();
    host_parts.devices.clear();
    host_parts.recipe.programs.clear();
}

}  // namespace

void fit_cuda_driver(Injector& injector, RootFs& host, ImageLibraries& image, const Choice& choice,
                     const ContainerConfig& container, HostParts& host_parts) {
    const Feature& feature = *choice.feature;
    if (host_parts.libraries.empty()) {
        return;
    }
    const Binary libcuda = host_parts.libraries[0].file;
    const bool has_version = name_of(libcuda.path).version.size() > 1;
    CudaDriver driver{has_version ? version_in(libcuda.path) : "", "", consumer_brand(host)};
    // Those of nvidia-settings' window would bring all of GTK.
    leave_out(host_parts, {"*/libnvidia-gtk*", "*/libnvidia-wayland-client*"});
    apply_capabilities(host_parts, container);
    add_named_paths(host_parts, host);
    if (const std::string pipes = value_or(container.variables, "CUDA_MPS_PIPE_DIRECTORY");
        pipes.starts_with('/') && host.resolve(pipes + "/control")) {
        host_parts.mounts.push_back({pipes, pipes, true});
    }

    std::optional<CudaCompat> compat = find_cuda_compat(image, container.variables, driver);
    if (compat && feature.option("compat", container.annotations) == "false") {
        compat->obstacle = "is switched off by nvidia.compat";
    }
    const bool uses_compat = compat && compat->obstacle.empty() && has_version;
    if (choice.has_gpus) {
        check_node(host, driver);
        driver.cuda = uses_compat ? compat->cuda : cuda_version_of(libcuda);
        if (const auto need = unmet_cuda_need(driver, image, container.variables)) {
            const std::string why_not =
                !compat       ? "it has no forward-compatibility driver"
                : uses_compat ? "that is with its forward-compatibility driver"
                              : "its forward-compatibility driver " + compat->obstacle;
            throw Error(fmt::format("{}, but this node's driver {} runs up to CUDA {}; {}", *need,
                                    driver.version, driver.cuda, why_not),
                        "use an image for an older CUDA, or nodes with a newer driver; "
                        "NVIDIA_DISABLE_REQUIRE=1 starts it all the same");
        }
    }
    if (uses_compat) {
        use_compat(injector, host_parts, *compat, feature.name);
    }
    if (host_parts.through_cdi) {
        keep_only_contested(host_parts, image, compat);
    }
}

void load_gpu_modules() {
    if (access("/dev/nvidiactl", F_OK) == 0 && access(memory_device, F_OK) != 0 &&
        find_program("nvidia-modprobe", system_path)) {
        run({.argv = {"nvidia-modprobe", "-u", "-c=0"}}, Deadline::after(std::chrono::seconds(20)));
    }
}

}  // namespace brolga::hooks
