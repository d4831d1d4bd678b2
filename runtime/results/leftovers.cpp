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
#include "base/text.hpp"
#include "runtime/common/account.hpp"
#include "runtime/common/request.hpp"
#include "runtime/jobs/discovery.hpp"
#include "runtime/keeper/container/root_setup.hpp"
#include "runtime/keeper/mounts/host_directories.hpp"
#include "runtime/relay/caller.hpp"
#include "runtime/results/leftover_archive.hpp"

namespace brolga::runtime {

namespace fs = std::filesystem;

namespace {

constexpr const char* ledger_name = "/ledger";

struct Ledger {
    /// The one that an earlier step of a named container began, if any.
    std::string archive;
    std::vector<WatchedLayer> layers;
    /// Not stored, as each step can have its own.
    std::string home;
};

std::string pack_ledger(const Ledger& ledger) {
    wire::Words words{"ledger", ledger.archive};
    for (const WatchedLayer& layer : ledger.layers) {
        words.insert(words.end(), {layer.name, layer.root, layer.upper,
                                   wire::pack({layer.places.begin(), layer.places.end()}),
                                   join::pack_table(layer.settled)});
    }
    return wire::pack(words);
}

Ledger read_ledger(const std::string& path) {
    const wire::Words words = join::unpack_words(read_file(path, 1 << 30));
    join::expect(words, "ledger", 6);
    Ledger ledger{words[1]};
    for (size_t at = 2; at + 5 <= words.size(); at += 5) {
        const wire::Words places = join::unpack_words(words[at + 3]);
        ledger.layers.push_back({words[at],
                                 words[at + 1],
                                 words[at + 2],
                                 {places.begin(), places.end()},
                                 join::unpack_table(words[at + 4])});
    }
    return ledger;
}

using Visit = std::function<void(const std::string&, const struct stat&)>;

/// Calls `visit` with the path in the container of each file and link at or below `path`, but for
/// bytecode, which can be made again.
void walk(const std::string& upper, const std::string& path, bool with_hidden, const Visit& visit) {
    struct stat status {};
    if (lstat((upper + path).c_str(), &status) != 0) {
        if (errno != ENOENT && errno != ENOTDIR) {
            throw SystemError("cannot examine the container's " + quote(path));
        }
    } else if (S_ISDIR(status.st_mode)) {
        std::error_code error;
        for (fs::directory_iterator entry(upper + path, error); !error && entry != fs::end(entry);
             entry.increment(error)) {
            const std::string name = entry->path().filename();
            // fuse-overlayfs marks what was deleted with such a name.
            if (!name.starts_with(with_hidden ? ".wh." : ".") && name != "__pycache__" &&
                !name.ends_with(".pyc")) {
                walk(upper, fs::path(path) / name, with_hidden, visit);
            }
        }
        // Another step of a named container may be removing it.
        if (error && error != std::errc::no_such_file_or_directory) {
            throw SystemError("cannot list the container's " + quote(path), error.value());
        }
    } else if (S_ISLNK(status.st_mode) ||
               (S_ISREG(status.st_mode) &&
                (status.st_size > 0 || !is_untouched_mount_point(upper + path)))) {
        visit(path, status);
    }
}

std::string stamp_of(const struct stat& status) {
    return fmt::format("{} {}.{}", status.st_size, status.st_ctim.tv_sec, status.st_ctim.tv_nsec);
}

/// The largest directory around `file` that holds none of `places`; or else the file itself.
std::string outermost_folder(fs::path file, const std::set<std::string>& places) {
    const auto lies_in_parent = [&](const std::string& place) {
        return is_within(place, file.parent_path().native());
    };
    while (std::none_of(places.begin(), places.end(), lies_in_parent)) {
        file = file.parent_path();
    }
    return file;
}

/// The layer's leftovers with their stamps. `view` leads to the keeper's mount namespace.
Variables find_leftovers(const WatchedLayer& layer, const std::string& view,
                         const std::string& home) {
    const Caller inside{.root = view + layer.root, .directory = "/"};
    const std::string upper = view + layer.upper;
    std::set<std::string> places;
    for (const std::string& place : layer.places) {
        places.insert(inside.resolve(place).value_or(place));
    }
    // To work in "/" does not make a result of everything that is installed.
    if (places.erase("/") > 0) {
        for (const auto& entry : fs::directory_iterator(upper)) {
            if (const std::string name = entry.path().filename(); !is_system_name(name)) {
                places.insert("/" + name);
            }
        }
    }
    Variables found;
    const Visit note = [&](const std::string& path, const struct stat& status) {
        if (std::string stamp = stamp_of(status); stamp != value_or(layer.settled, path)) {
            found[path] = std::move(stamp);
        }
    };
    // A home's hidden files are caches and settings, except in a folder of results, such as a Zarr
    // array.
    const std::string real_home = inside.resolve(home).value_or(home);
    for (const std::string& place : places) {
        walk(upper, place, place != "/root" && !is_within(real_home, place), note);
    }
    std::set<std::string> folders;
    for (const auto& entry : found) {
        folders.insert(outermost_folder(entry.first, places));
    }
    for (const std::string& folder : folders) {
        walk(upper, folder, true, note);
    }
    return found;
}

bool may_have_leftovers(const Ledger& ledger, const std::string& view) {
    try {
        return std::any_of(ledger.layers.begin(), ledger.layers.end(), [&](const auto& layer) {
            return !find_leftovers(layer, view, ledger.home).empty();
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
std::string archive_leftovers(Ledger& ledger, ArchiveRequest request) {
    request.earlier = ledger.archive;
    size_t count = 0;
    std::string example;
    for (WatchedLayer& layer : ledger.layers) {
        ArchivePart part{layer.name, layer.upper};
        for (const auto& [path, stamp] : find_leftovers(layer, "", ledger.home)) {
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

void settle_layer(WatchedLayer& layer, bool ran_entrypoint) {
    walk(layer.upper, "/", true, [&](const std::string& path, const struct stat& status) {
        if (!ran_entrypoint || S_ISLNK(status.st_mode) || status.st_size == 0 ||
            is_system_name(split(path, '/').at(0))) {
            layer.settled[path] = stamp_of(status);
        }
    });
}

void write_ledger(const std::string& directory, const std::vector<WatchedLayer>& layers) {
    write_file(directory + ledger_name, pack_ledger({.layers = layers}));
}

void keep_leftovers(const join::Step& step, const Container& container,
                    const std::string& working_directory,
                    const std::function<void()>& before_writing) {
    const std::string view = fmt::format("/proc/{}/root", container.keeper);
    const std::string path = container.directory + ledger_name;
    // Steps of one named container can end together.
    const Fd lock(open((view + path).c_str(), O_RDWR | O_CLOEXEC));
    if (!lock || flock(lock.get(), LOCK_EX) != 0) {
        return;
    }
    Ledger ledger = read_ledger(view + path);
    const std::string node = join::node_name(step.variables);
    ledger.home = value_or(container.variables, "HOME", value_or(step.variables, "HOME"));
    WatchedLayer& main = ledger.layers.front();
    report_full_layer(view + main.upper, node);
    if (!main.places.empty()) {
        main.places.insert(working_directory);
    }
    if (!may_have_leftovers(ledger, view)) {
        return;
    }
    before_writing();
    const ArchiveRequest request{
        .stems = archive_paths(step, container, node), .uid = getuid(), .gid = getgid()};
    Process writer = fork_process([&] {
        join::enter_namespaces(container.keeper);
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        if (const std::string line = archive_leftovers(ledger, request); !line.empty()) {
            log::info(node + ": " + line);
        }
        // If the layer has no room for this, the next step keeps the same files again.
        const std::string text = pack_ledger(ledger);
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
