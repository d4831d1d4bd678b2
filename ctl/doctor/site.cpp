// What the site has set up around Brolga: stores, hooks and CDI files.

#include <fmt/core.h>
#include <linux/magic.h>
#include <sys/statfs.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <nlohmann/json.hpp>

#include "base/text.hpp"
#include "ctl/doctor/doctor.hpp"
#include "hooks/keeper/setup.hpp"
#include "hooks/selection/cdi.hpp"
#include "hooks/selection/host_parts.hpp"
#include "parallax/common/user_cache.hpp"
#include "parallax/prefetch/inbox.hpp"
#include "parallax/sarus/sarus_store.hpp"
#include "parallax/store/store.hpp"
#include "runtime/common/image_options.hpp"
#include "runtime/keeper/mounts/server_assignment.hpp"

namespace brolga::ctl::doctor {

namespace {

namespace fs = std::filesystem;
using Json = nlohmann::json;
using Names = std::vector<std::string>;

constexpr uint64_t little_space = 1'000'000'000;

Names files_in(const Names& directories, const Names& extensions) {
    Names files;
    for (const std::string& directory : directories) {
        std::error_code absent;
        for (const auto& entry : fs::directory_iterator(directory, absent)) {
            if (std::count(extensions.begin(), extensions.end(), entry.path().extension()) > 0) {
                files.push_back(entry.path());
            }
        }
    }
    std::sort(files.begin(), files.end());
    return files;
}

std::string read_definition(const std::string& path) {
    if (access(path.c_str(), R_OK) != 0) {
        throw SystemError("cannot read " + quote(path), errno,
                          "Podman runs as the user, so run: chmod a+r " + shell_words({path}));
    }
    return read_file(path, 16 << 20);
}

Json parse_json(const std::string& path) {
    try {
        return Json::parse(read_definition(path));
    } catch (const Json::exception& error) {
        throw Error(fmt::format("{} is not JSON: {}", quote(path), error.what()),
                    "correct the file, or remove it");
    }
}

void check_import_store(Check& check, const std::string& directory) {
    const std::string fix =
        "set images.user_stores, or EDF_IMAGESTORE, to a directory that the "
        "user can write to and all nodes share";
    if (directory.empty()) {
        return check.warn("this user has no store, so every step imports its image again", fix);
    }
    // A store is made on first use, with the directories above it.
    fs::path existing = directory;
    while (access(existing.c_str(), F_OK) != 0) {
        existing = existing.parent_path();
    }
    struct statfs space {};
    const bool is_known = statfs(existing.c_str(), &space) == 0;
    if (access(existing.c_str(), W_OK | X_OK) != 0) {
        check.warn(fmt::format("this user cannot import into {}", quote(directory)), fix);
    } else if (is_known && space.f_type == TMPFS_MAGIC) {
        check.warn(fmt::format("the store {} is in this node's memory, so every node imports its "
                               "own copy of each image",
                               quote(directory)),
                   fix);
    } else if (is_known && space.f_bavail * space.f_frsize < little_space) {
        check.warn(fmt::format("the store {} has only {} free", quote(directory),
                               human_size(space.f_bavail * space.f_frsize)),
                   "make room, for instance with \"brolga gc\"");
    }
}

void check_hook_definition(const std::string& path) {
    const Json definition = parse_json(path);
    const Json::json_pointer key("/hook/path");
    if (!definition.contains(key) || !definition.at(key).is_string()) {
        throw Error(quote(path) + " has no hook.path", "write it as oci-hooks(5) describes");
    }
    const std::string program = definition.at(key);
    if (access(program.c_str(), X_OK) != 0) {
        throw SystemError(fmt::format("{}: cannot run {}", path, quote(program)), errno,
                          "install that program, or remove the hook's definition");
    }
}

/// Gives the name of one of the file's devices.
std::string check_cdi_file(const std::string& path) {
    const hooks::CdiFile file = hooks::parse_cdi_file(path, read_definition(path));
    if (file.all("kind").empty() || file.all("name").empty()) {
        throw Error(quote(path) + " names no kind, or no device", "generate it again");
    }
    if (const auto missing = file.missing_file()) {
        throw Error(fmt::format("{} names {}, which is not there", quote(path), quote(*missing)),
                    "generate it again, as after every change of driver (for NVIDIA: "
                    "nvidia-ctk cdi generate)");
    }
    const Names& names = file.all("name");
    return file.all("kind")[0] + "=" + (hooks::contains(names, "all") ? "all" : names[0]);
}

}  // namespace

void check_stores(Check& check, const edf::Site& site) {
    const Variables variables = current_variables();
    parallax::Options options = runtime::image_options(site, variables);
    // The account that root checks as by default has no home, and will never import.
    if (value_or(variables, "USER") == "nobody") {
        std::erase(options.stores, options.import_store);
    } else {
        check_import_store(check, options.import_store);
    }
    for (const std::string& directory : parallax::sarus::stores_among(options)) {
        check.attempt([&] { parallax::sarus::read_index(directory, options); });
    }
    std::vector<std::string> usable;
    for (const std::string& directory : options.stores) {
        check.attempt([&] {
            if (!parallax::Store::open(directory, options) &&
                options.kind_of(directory) == parallax::StoreKind::added) {
                check.warn("there is no store in " + quote(directory),
                           "take it out of EDF_IMAGESTORE_PATH");
            } else if (options.is_site_store(directory) &&
                       access(directory.c_str(), R_OK | X_OK) != 0) {
                check.warn(SystemError("cannot read the site's store " + quote(directory)).what(),
                           "mount it on this node, or take it out of images.site_stores");
            } else {
                usable.push_back(directory);
            }
        });
    }
    if (options.stores.empty() || !usable.empty()) {
        check.pass(usable.empty() ? "the site has none" : joined(usable, ", "));
    }
}

void check_broadcast(Check& check, const edf::Site& site) {
    const std::string cost = ", so every node of a step reads the store";
    const std::string cache = parallax::user_cache_directory(
        runtime::image_options(site, current_variables()).import_store);
    const std::string sbcast = find_tool("sbcast");
    if (find_tool("srun").empty()) {
        check.skip("only steps of Slurm's have one");
    } else if (sbcast.empty()) {
        check.warn("sbcast is not installed" + cost, "install it on the compute nodes");
    } else if (access(runtime::inbox_parent, W_OK | X_OK) != 0) {
        check.warn("this user cannot write to " + quote(runtime::inbox_parent) + cost,
                   "mount a tmpfs of mode 1777 there");
    } else if (!cache.empty() && parallax::prefetch::has_broadcast_failed(cache)) {
        check.warn("one of this user's broadcasts has failed within the last hour" + cost,
                   "in a job, see whether sbcast can write to " + quote(runtime::inbox_parent));
    } else {
        check.pass(fmt::format("{} and {}", sbcast, runtime::inbox_parent));
    }
}

void check_hooks(Check& check, const edf::Site& site) {
    const Names definitions = files_in(site.podman.hooks_dirs, {".json"});
    for (const std::string& path : definitions) {
        check.attempt([&] { check_hook_definition(path); });
    }
    const size_t features = hooks::Catalogue::of_site(site.directory).all().size();
    check.pass(
        fmt::format("features: {}; the site's own OCI hooks: {}", features, definitions.size()));
}

void check_cdi(Check& check, const edf::Site& site, const Probe* probe) {
    hooks::load_gpu_modules();
    Names devices;
    for (const std::string& path : hooks::cdi_paths()) {
        check.attempt([&] {
            devices.push_back(check_cdi_file(path));
            if (probe != nullptr) {
                probe->start(site.directory, devices.back());
            }
        });
    }
    const bool describes_nvidia = std::any_of(devices.begin(), devices.end(), [](const auto& each) {
        return each.starts_with("nvidia.com/");
    });
    const bool has_driver = access("/dev/nvidiactl", F_OK) == 0;
    hooks::Catalogue catalogue = hooks::Catalogue::of_site(site.directory);
    if (has_driver && access("/dev/nvidia-uvm", F_OK) != 0) {
        throw Error("this node has NVIDIA's driver, but no /dev/nvidia-uvm, which CUDA needs",
                    "install nvidia-modprobe, or run \"nvidia-modprobe -u -c=0\" at boot");
    }
    if (const std::string fault = hooks::find_cdi(*catalogue.find("nvidia")).fault;
        has_driver && !fault.empty()) {
        check.warn(fault, "generate it again, or remove it");
    } else if (has_driver && !describes_nvidia) {
        check.warn("this node has NVIDIA's driver, but no CDI file for its GPUs",
                   "run: nvidia-ctk cdi generate --output=/etc/cdi/nvidia.yaml");
    } else if (devices.empty()) {
        check.pass("no devices are described");
    } else {
        check.pass((probe != nullptr ? "a container started with each of " : "not tried: ") +
                   joined(devices, ", "));
    }
}

}  // namespace brolga::ctl::doctor
