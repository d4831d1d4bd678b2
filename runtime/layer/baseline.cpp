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
    return container.directory + "/baseline";
}

/// A pod's containers each have a directory in the layer, named as their private one is.
std::string upper_directory(const Container& container, const std::string& layer) {
    const std::string members = Filesystems::upper_in(
        container.directory, layer / fs::path(container.directory).filename());
    return !layer.empty() && fs::exists(members)
               ? members
               : Filesystems::upper_in(container.directory, layer);
}

void add_states(Baseline& baseline, const std::string& directory) {
    for (const auto& [name, state] : layer_states(baseline.upper + directory)) {
        const std::string path = fmt::format("{}/{}", directory, name);
        baseline.states[path] = state;
        if (is_directory_state(state)) {
            add_states(baseline, path);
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

void record_baseline(const Container& container, const std::string& layer,
                     const std::string& image_file) {
    Baseline baseline{.upper = upper_directory(container, layer)};
    add_states(baseline, "");
    const Fd root = open_file(container.root, O_PATH);
    for (const char* path : {"/etc/passwd", "/etc/group"}) {
        if (const Fd file = open_in_root(root.get(), path, O_RDONLY | O_NONBLOCK)) {
            baseline.accounts[path] = read_all(file.get(), size_limit, path);
        }
    }
    write_file(file_of(container), wire::pack({"baseline", baseline.upper, image_file,
                                               join::pack_table(baseline.states),
                                               join::pack_table(baseline.accounts)}));
}

Baseline read_baseline(const Container& container) {
    const wire::Words words = join::unpack_words(read_file(file_of(container), size_limit));
    join::expect(words, "baseline", 4);
    return {words[1], words[2], join::unpack_table(words[3]), join::unpack_table(words[4])};
}

}  // namespace brolga::runtime
