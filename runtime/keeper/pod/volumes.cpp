#include "runtime/keeper/pod/volumes.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>

#include <filesystem>

#include "base/fd.hpp"
#include "base/fd_path.hpp"
#include "base/layout.hpp"
#include "base/text.hpp"
#include "edf/faults.hpp"
#include "edf/template.hpp"

namespace brolga::runtime {

namespace fs = std::filesystem;

namespace {

void prepare_host_path(const std::string& path, const std::string& type) {
    std::error_code failure;
    if (type.ends_with("OrCreate") && !fs::exists(path, failure)) {
        if (type.starts_with("File")) {
            open_file(path, O_WRONLY | O_CREAT, 0644);
        } else if (fs::create_directories(path, failure); failure) {
            throw SystemError("cannot make the directory " + quote(path), failure.value());
        }
    }
    using Type = fs::file_type;
    const Type found = fs::status(path, failure).type();
    for (const auto& [name, wanted] : {std::pair("Directory", Type::directory),
                                       {"File", Type::regular},
                                       {"Socket", Type::socket},
                                       {"CharDevice", Type::character},
                                       {"BlockDevice", Type::block}}) {
        if (type.starts_with(name) && found != wanted) {
            throw Error(
                fmt::format("the hostPath {} is not a {} on {}", quote(path), name, host_name()),
                "check its \"path\" and its \"type\"");
        }
    }
}

void write_into(int volume, const pod::Volume::File& file) {
    make_directories_in_root(volume, "/" + fs::path(file.path).parent_path().string());
    const Fd output = open_in_root(volume, file.path, O_WRONLY | O_CREAT | O_TRUNC, 0600);
    if (!output || fchmod(output.get(), file.mode & 0777) != 0) {
        throw SystemError("cannot make the ConfigMap's file " + quote(file.path));
    }
    write_all(output.get(), file.contents, file.path);
}

}  // namespace

void prepare_host_paths(const pod::Pod& pod, const Variables& job) {
    edf::Faults faults;
    for (const pod::HostPath& host : pod.host_paths) {
        faults.attempt(host.origin,
                       [&] { prepare_host_path(edf::expand(host.path, job, {}), host.type); });
    }
    faults.raise();
}

PodVolumes::PodVolumes(const pod::Pod& pod, const std::string& in_memory,
                       const std::string& on_disk) {
    for (const pod::Volume& volume : pod.volumes) {
        const std::string& parent = volume.in_memory || on_disk.empty() ? in_memory : on_disk;
        const std::string& path = paths_[volume.name] = parent + "/volume-" + volume.name;
        fs::create_directory(path);
        const Fd directory = open_file(path, O_PATH);
        for (const pod::Volume::File& file : volume.files) {
            write_into(directory.get(), file);
        }
    }
}

std::string PodVolumes::source_of(const pod::VolumeMount& mount) const {
    // A link that an init container left must not lead to the host's files, past the site's policy.
    const Fd volume = open_file(paths_.at(mount.volume), O_PATH);
    const std::string path = "/" + mount.sub_path;
    Fd found = open_in_root(volume.get(), path, O_PATH);
    if (!found) {
        found = make_directories_in_root(volume.get(), path);
    }
    return name_of(found);
}

}  // namespace brolga::runtime
