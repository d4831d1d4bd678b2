#include "runtime/results/leftovers.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <linux/magic.h>
#include <sys/file.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include <csignal>
#include <filesystem>

#include "base/error.hpp"
#include "base/log.hpp"
#include "base/process.hpp"
#include "base/text.hpp"
#include "join/save_target.hpp"
#include "runtime/common/account.hpp"
#include "runtime/common/request.hpp"
#include "runtime/jobs/discovery.hpp"
#include "runtime/layer/ledger.hpp"
#include "runtime/results/leftover_archive.hpp"

namespace brolga::runtime {

namespace fs = std::filesystem;

namespace {

bool may_have_leftovers(const Ledger& ledger, const std::string& view, const std::string& home) {
    try {
        return std::any_of(ledger.layers.begin(), ledger.layers.end(), [&](const auto& layer) {
            return !find_leftovers(layer, view, home).empty();
        });
    } catch (const SystemError&) {
        // The step has closed a directory, which only the keeper's namespaces can see into.
        return true;
    }
}

void report_full_layer(const std::string& upper, const std::string& node) {
    struct statfs space {};
    if (statfs(upper.c_str(), &space) != 0 || space.f_blocks == 0 ||
        space.f_bavail * space.f_bsize > (1 << 20)) {
        return;
    }
    log::warn(fmt::format(
        "{}: the container's writable layer is full, at {}{}; write large files to $TMPDIR, "
        "$SCRATCH or another mounted directory",
        node, human_size(space.f_blocks * space.f_bsize),
        space.f_type == TMPFS_MAGIC ? " of the step's memory (--mem)" : ""));
}

/// Where to try, in turn. A named container has one archive for all of its steps.
std::vector<std::string> archive_paths(const join::Step& step, const Container& container,
                                       const std::string& node) {
    const std::string name = decode_request(container.request).name;
    const std::string label =
        step.job == 0 ? std::to_string(getpid())
                      : fmt::format("{}.{}", step.job, name.empty() ? step_label(step.step) : name);
    std::vector<std::string> directories{step.directory, value_or(step.variables, "SCRATCH"),
                                         own_account().home, "/var/tmp"};
    // A node's own directories are hard to reach once the job is over.
    std::stable_partition(directories.begin(), directories.end(), [&](const std::string& path) {
        return step.job == 0 || !(is_within(path, "/tmp") || is_within(path, "/var/tmp"));
    });
    std::vector<std::string> paths;
    for (const std::string& directory : directories) {
        if (directory.starts_with('/')) {
            paths.push_back(fs::path(directory) / fmt::format("brolga-kept-{}-{}", label, node));
        }
    }
    return paths;
}

/// In the keeper's namespaces. Gives the line that says what was kept, if anything was.
std::string archive_leftovers(Ledger& ledger, const std::string& home, ArchiveRequest request) {
    request.earlier = ledger.archive;
    size_t count = 0;
    std::string example;
    for (WatchedLayer& layer : ledger.layers) {
        ArchivePart part{layer.name, layer.upper};
        for (const auto& [path, stamp] : find_leftovers(layer, "", home)) {
            example = count++ == 0 ? path : example;
            part.files.push_back(path.substr(1));
            layer.settled[path] = stamp;
        }
        if (!part.files.empty()) {
            request.parts.push_back(std::move(part));
        }
    }
    if (count == 0) {
        return "";
    }
    ledger.archive = write_archive(request);
    return fmt::format("{}{} would have ended with the container, and {} kept in {}",
                       quote(example), count > 1 ? fmt::format(" and {} more", count - 1) : "",
                       count > 1 ? "are" : "is", ledger.archive);
}

}  // namespace

void keep_leftovers(const join::Step& step, const Container& container,
                    const std::string& working_directory,
                    const std::function<void()>& before_writing) {
    const std::string view = fmt::format("/proc/{}/root", container.keeper);
    const std::string path = ledger_path(container);
    // Steps of one named container can end together.
    const Fd lock(open((view + path).c_str(), O_RDWR | O_CLOEXEC));
    if (!lock || flock(lock.get(), LOCK_EX) != 0) {
        return;
    }
    auto ledger = join::from_bytes<Ledger>(read_file(view + path, 1 << 30));
    const std::string node = join::node_name(step.variables);
    const std::string home =
        value_or(container.variables, "HOME", value_or(step.variables, "HOME"));
    WatchedLayer& main = ledger.layers.front();
    report_full_layer(view + main.upper, node);
    if (!main.places.empty() && (step.job != 0 || !join::saves_on_this_node(step.variables))) {
        main.places.insert(working_directory);
    }
    if (!may_have_leftovers(ledger, view, home)) {
        return;
    }
    before_writing();
    const ArchiveRequest request{
        .stems = archive_paths(step, container, node), .uid = getuid(), .gid = getgid()};
    Process writer = fork_process([&] {
        join::enter_namespaces(container.keeper);
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        if (const std::string line = archive_leftovers(ledger, home, request); !line.empty()) {
            log::info(node + ": " + line);
        }
        // If the layer has no room for this, the next step keeps the same files again.
        const std::string text = join::to_bytes(ledger);
        if (posix_fallocate(lock.get(), 0, static_cast<off_t>(text.size())) == 0) {
            write_all(lock.get(), text, "the container's ledger");
            return ftruncate(lock.get(), static_cast<off_t>(text.size())) == 0 ? 0 : 1;
        }
        return 0;
    });
    if (writer.wait(Deadline::never()) != 0) {
        throw Error("files that the step wrote in the container could not be kept",
                    "write results to the directory of submission, $SCRATCH or another mount");
    }
}

}  // namespace brolga::runtime
