#include "runtime/layer/baseline.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>

#include <filesystem>

#include "base/error.hpp"

namespace brolga::runtime {

namespace fs = std::filesystem;

namespace {

constexpr size_t size_limit = size_t{1} << 30;
/// Where it cannot make a device, fuse-overlayfs marks a removal with a file of this prefix.
constexpr std::string_view whiteout_prefix = ".wh.";

std::string file_of(const Container& container) {
    return container.paths.directory + "/baseline";
}

void add_states(Baseline& baseline, const std::string& upper, const std::string& directory) {
    for (const auto& [name, state] : layer_states(upper + directory)) {
        const std::string path = fmt::format("{}/{}", directory, name);
        baseline.states[path] = state;
        if (is_directory_state(state)) {
            add_states(baseline, upper, path);
        }
    }
}

}  // namespace

std::map<std::string, std::string> layer_states(const std::string& directory) {
    std::map<std::string, std::string> states;
    std::error_code error;
    for (fs::directory_iterator entry(directory, error), end; !error && entry != end;
         entry.increment(error)) {
        const std::string name = entry->path().filename();
        struct stat status {};
        if (lstat(entry->path().c_str(), &status) != 0) {
            if (errno != ENOENT) {
                throw SystemError("cannot examine " + entry->path().string());
            }
        } else if (name.starts_with(whiteout_prefix)) {
            states.emplace(name.substr(whiteout_prefix.size()), "removed");
            states[name] = "marker";
        } else if (S_ISCHR(status.st_mode)) {
            // The kernel's whiteouts share an inode, whose times change with each new one.
            states[name] = "removed";
        } else if (S_ISDIR(status.st_mode)) {
            states[name] = fmt::format("directory {:o}", status.st_mode);
        } else {
            states[name] = fmt::format("{} {} {}.{}", status.st_ino, status.st_size,
                                       status.st_ctim.tv_sec, status.st_ctim.tv_nsec);
        }
    }
    if (error && error != std::errc::no_such_file_or_directory) {
        throw SystemError("cannot list " + directory, error.value());
    }
    return states;
}

bool is_directory_state(const std::string& state) {
    return state.starts_with("directory");
}

void record_baseline(const Container& container, const std::string& image_file) {
    Baseline baseline{.image_file = image_file};
    add_states(baseline, container.paths.upper, "");
    const Fd root = open_file(container.paths.root, O_PATH);
    for (const char* path : {"/etc/passwd", "/etc/group"}) {
        if (const Fd file = open_in_root(root.get(), path, O_RDONLY | O_NONBLOCK)) {
            baseline.accounts[path] = read_all(file.get(), size_limit, path);
        }
    }
    write_file(file_of(container), join::to_bytes(baseline));
}

Baseline read_baseline(const Container& container) {
    return join::from_bytes<Baseline>(read_file(
        fmt::format("/proc/{}/root{}", container.keeper, file_of(container)), size_limit));
}

}  // namespace brolga::runtime
