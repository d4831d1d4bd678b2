#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "edf/environment.hpp"
#include "pod/pod.hpp"

namespace brolga::runtime {

/// What a step expects of the container that it names. Pyxis writes it after the name.
enum class NameFlag {
    /// Starts it or joins it.
    automatic,
    /// It must not exist yet.
    create,
    /// It must exist.
    exec,
    /// Shares its files, but not its network, IPC and UTS namespaces.
    no_exec,
};

/// What a submitting command asks of the nodes. It is the user's word: a node checks all of it.
struct Request {
    edf::Environment environment;
    /// The image as it was at submission; empty if that could not be settled.
    std::string digest;
    /// Names the pin that keeps the image until the job starts; empty if it must last longer.
    std::string pin;
    /// Keeps the container for the job's later steps.
    std::string name;
    /// Empty for the site's pull policy.
    std::string pull;
    bool remap_root = false;
    /// --no-container-remap-root. With neither, a step takes the ids of a container that it joins.
    bool own_ids = false;
    /// The variables that chose the stores at submission, which --export could otherwise drop.
    Variables store_variables;
    /// The options of the command that made the request, and where it ran, so that a job
    /// submitted from within can read the same EDF afresh.
    std::vector<std::string> job_options;
    std::string job_directory;
    /// The rest of the pod, if the environment is its main container's.
    std::optional<pod::Pod> pod;
    /// For each table of the environment's [setup], the digest of its commands and of its files as
    /// they were at submission.
    std::vector<std::string> setup_digests;
    NameFlag name_flag = NameFlag::automatic;
    /// The namespaces that the container is to have of its own (runtime/common/unshare.hpp).
    int unshared = 0;
};

/// What an EDF or a manifest asks for.
Request request_for(pod::Definition definition);
/// A pod's other container as a request of its own, which is pinned and checked like any other.
Request request_for(const pod::Member& member, const Request& whole);

/// For all of its images.
void set_pull_policy(Request& request, const std::string& policy);

/// The kernel refuses a variable of 128 KiB.
inline constexpr size_t request_limit = 120 << 10;

/// One line: the format's number, "key=value" words with percent escapes, then the environment.
std::string encode(const Request& request);
Request decode_request(std::string_view text);

void check_container_name(const std::string& name);
NameFlag parse_name_flag(const std::string& word);

}  // namespace brolga::runtime
