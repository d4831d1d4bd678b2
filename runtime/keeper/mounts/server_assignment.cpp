#include "runtime/keeper/mounts/server_assignment.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <filesystem>

#include "base/log.hpp"
#include "base/text.hpp"
#include "edf/annotations.hpp"
#include "parallax/common/file_io.hpp"
#include "parallax/common/resources.hpp"
#include "runtime/jobs/discovery.hpp"
#include "runtime/jobs/holder_protocol.hpp"

namespace brolga::runtime {

namespace {

enum Descriptor { control_fd = 3, shelf_fd, sender_fd };

/// Bounds the number of files, whatever a user's arguments are.
constexpr uint32_t records_per_program = 64;

/// Slurm hashes and copies each parcel several times, which costs fewer nodes more than reading the
/// store does.
constexpr uint64_t wide_step = 8;

uint64_t number(const Variables& variables, const char* name) {
    return parse_number<uint64_t>(value_or(variables, name)).value_or(0);
}

/// Slurm may enforce its limit without a cgroup.
uint64_t memory_limit(const Variables& variables) {
    const uint64_t mebibytes =
        std::max(number(variables, "SLURM_MEM_PER_NODE"),
                 number(variables, "SLURM_MEM_PER_CPU") * number(variables, "SLURM_CPUS_ON_NODE"));
    return std::min(parallax::own_cgroup_limits().memory,
                    mebibytes > 0 ? mebibytes << 20 : UINT64_MAX);
}

/// The first argument that is no option. Numbers are left out, as they tell runs apart rather than
/// programs.
std::string subject_of(const std::vector<std::string>& command) {
    for (size_t index = 1; index < command.size(); ++index) {
        std::string word = command[index];
        std::erase_if(word, [](char letter) { return letter >= '0' && letter <= '9'; });
        if (!word.starts_with('-') && word.size() > 1) {
            return word;
        }
    }
    return {};
}

}  // namespace

std::vector<std::string> record_paths(const std::string& cache, const parallax::Image& image,
                                      const std::vector<std::string>& command) {
    using parallax::checksum;
    const std::string program =
        command.empty() ? "" : std::filesystem::path(command[0]).filename().string();
    const std::string stem =
        fmt::format("{}/{:08x}-{:08x}", cache,
                    checksum(image.digest.empty() ? image.path : image.digest), checksum(program));
    return {fmt::format("{}-{}.reads", stem, checksum(subject_of(command)) % records_per_program),
            stem + ".reads"};
}

ServerAssignment::ServerAssignment(const KeeperInput& input, const edf::Environment& environment,
                                   const parallax::Image& image, const std::string& cache)
    : input_(input),
      reuses_mounts_(input.step.job != 0 &&
                     !edf::is_switched_off(environment, edf::reuse_annotation)),
      bytecode_(choose_bytecode_cache(cache, image, input.step, input.site)) {
    const join::Step& step = input.step;
    std::vector<std::string> command = input.command;
    if (step.job != 0 && step.step == join::batch_step) {
        command = {"sbatch", value_or(step.variables, "SLURM_JOB_NAME")};
    }
    const std::vector<std::string> records = record_paths(cache, image, command);
    assignment_.command = std::to_string(
        parallax::checksum(records[0] + value_or(step.variables, "SLURM_STEP_NODELIST")));
    assignment_.bytecode = bytecode_.path;
    assignment_.control = control_fd;
    if (reuses_mounts_) {
        shelf_ = connect_to_own(step.job, holder_kind, shelf_label);
        assignment_.shelf = shelf_ ? shelf_fd : -1;
    }
    if (cache.empty()) {
        return;
    }
    assignment_.prefetch.records = records;
    assignment_.prefetch.keeps_records = number(step.variables, "SLURM_NODEID") == 0;
    const uint64_t least_nodes = environment.switched_on(edf::broadcast_annotation) ? 2 : wide_step;
    // The components of a heterogeneous step share their nodes' numbers, but not their images.
    if (step.job != 0 && step.step < join::interactive_step &&
        number(step.variables, "SLURM_STEP_NUM_NODES") >= least_nodes &&
        !step.variables.contains("SLURM_HET_SIZE") &&
        !edf::is_switched_off(environment, edf::broadcast_annotation)) {
        join_broadcast();
    }
}

void ServerAssignment::join_broadcast() {
    const join::Step& step = input_.step;
    // It is named and locked like a writable layer, and so is swept like one after a kill. Whoever
    // takes the name first gains nothing: Slurm makes only new files in it, for their owner alone.
    const std::string inbox =
        fmt::format("{}/brolga-{}-inbox-{}.{}", inbox_parent, getuid(), step.job, step.step);
    const Fd lock(mkdir(inbox.c_str(), S_IRWXU) == 0
                      ? open(inbox.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC)
                      : -1);
    if (!lock || flock(lock.get(), LOCK_EX | LOCK_NB) != 0) {
        log::debug("no broadcast: cannot make " + inbox);
        return;
    }
    input_.supervisor.tell(InboxMade{inbox}, {lock.get()});
    parallax::prefetch::Settings& settings = assignment_.prefetch;
    settings.nodes = number(step.variables, "SLURM_STEP_NUM_NODES");
    settings.memory = memory_limit(step.variables);
    if (settings.keeps_records) {
        sender_ = make_pipe();
        settings.sender = sender_fd;
    } else {
        settings.inbox = inbox;
    }
}

void ServerAssignment::add_to(Command& command) const {
    const std::vector<std::string> options = parallax::fuse::to_options(assignment_);
    command.argv.insert(command.argv.end(), options.begin(), options.end());
    for (const auto& [number, fd] : {std::pair(control_fd, control_.theirs.get()),
                                     {shelf_fd, shelf_.get()},
                                     {sender_fd, sender_.write.get()}}) {
        if (fd >= 0) {
            command.fds[number] = fd;
        }
    }
}

void ServerAssignment::hand_to_supervisor(const parallax::Image& image) {
    const parallax::prefetch::Settings& settings = assignment_.prefetch;
    std::vector<int> fds{control_.ours.get()};
    if (sender_.read) {
        fds.push_back(sender_.read.get());
    }
    input_.supervisor.tell(
        ServerStarted{.image = {.digest = image.digest, .path = image.path, .offset = image.offset},
                      .bytecode = bytecode_.path,
                      .records = settings.records,
                      .nodes = settings.nodes,
                      .memory = settings.memory,
                      .reuses_mounts = reuses_mounts_,
                      .is_verbose = log::verbose()},
        fds);
    control_ = {};
    shelf_.reset();
    sender_ = {};
}

}  // namespace brolga::runtime
