#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.hpp"
#include "edf/environment.hpp"
#include "edf/site.hpp"

// A Kubernetes pod, as one environment for each container and what ties them together. Strings
// marked as templates may hold the job's variables (edf/template.hpp).
namespace brolga::pod {

struct Probe {
    enum class Kind { exec, tcp, http, last = http };

    Kind kind = Kind::exec;
    /// Templates.
    std::vector<std::string> command;
    std::string port;
    std::string path;
    /// Each as "Name: value".
    std::vector<std::string> headers;
    /// In seconds.
    int initial_delay = 0;
    int period = 10;
    int timeout = 1;
    int success_threshold = 1;
    /// 0 leaves it to the site's time-out to end the wait.
    int failure_threshold = 0;
    edf::Origin origin;
};

/// An emptyDir, or a ConfigMap's files. It exists only in the pod.
struct Volume {
    struct File {
        std::string path;
        std::string contents;
        int mode = 0644;
    };

    std::string name;
    bool in_memory = false;
    std::vector<File> files;
};

/// The environment has a tmpfs at the same target, so that the site's policy sees the mount.
struct VolumeMount {
    std::string volume;
    std::string sub_path;
    std::string target;
};

/// What a hostPath with a `type` asks of each node.
struct HostPath {
    /// A template.
    std::string path;
    std::string type;
    edf::Origin origin;
};

struct Member {
    /// A native sidecar stands among the init containers, and keeps running.
    enum class Role { init, native_sidecar, sidecar, main, last = main };

    std::string name;
    Role role = Role::sidecar;
    edf::Environment environment;
    /// As in a request.
    std::string digest;
    std::string pin;
    std::string pull;
    bool remap_root = false;
    /// Templates, in place of the image's entrypoint and of its command.
    std::vector<std::string> command;
    std::vector<std::string> arguments;
    std::optional<Probe> startup_probe;
    std::optional<Probe> readiness_probe;
    std::vector<VolumeMount> volume_mounts;
    edf::Origin origin;
};

struct Pod {
    enum class Restart { always, on_failure, never, last = never };

    /// The manifest, as origins name it.
    std::string file;
    std::string name;
    /// The container that tasks join. Its environment and image are the request's own.
    std::string main_name;
    std::vector<VolumeMount> main_mounts;
    /// The other containers, in the order in which they start.
    std::vector<Member> members;
    std::vector<Volume> volumes;
    std::vector<HostPath> host_paths;
    Restart restart = Restart::always;
    int grace_seconds = 30;
    /// Chosen at submission.
    std::string log_directory;

    /// Whether a value is the manifest's own, and not an EDF's, an option's or the site's.
    bool sets(const edf::Origin& origin) const {
        return !origin.is_default() && !origin.from_site && origin.file == file;
    }
};

/// What `--environment` names: an EDF, a manifest, or an EDF that names a manifest.
struct Definition {
    /// Without a pod, only its environment is set.
    Member main;
    std::optional<Pod> pod;
    /// The manifest's fields that have no effect.
    std::vector<Error> warnings;
};

/// Gives what could be read, and puts the faults in `errors`.
Definition load(const std::string& name, const edf::Context& context, const edf::Site& site,
                std::vector<Error>& errors);
/// Throws the faults, and logs the warnings.
Definition load(const std::string& name, const edf::Context& context, const edf::Site& site);

/// Such as "init container".
std::string_view describe(Member::Role role);

/// One word of printable ASCII.
std::string serialise(const Pod& pod);
/// Trusts nothing.
Pod deserialise(std::string_view text);

}  // namespace brolga::pod
