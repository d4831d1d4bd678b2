#include "runtime/relay/caller.hpp"

#include <fcntl.h>
#include <fmt/core.h>

#include <filesystem>

#include "base/error.hpp"
#include "base/fd_path.hpp"
#include "base/text.hpp"

namespace brolga::runtime {

namespace fs = std::filesystem;

namespace {

bool is_hosts(const std::string& path) {
    return is_within(path, "/dev") || is_within(path, "/proc");
}

}  // namespace

std::string directory_of(const std::string& path) {
    return fs::path(path.substr(0, path.find('%'))).parent_path();
}

std::string Caller::absolute(const std::string& path) const {
    return (fs::path(directory) / path / ".").lexically_normal().parent_path();
}

std::optional<std::string> Caller::resolve(const std::string& path) const {
    const Fd top = open_file(root, O_PATH);
    const Fd file = is_hosts(absolute(path))
                        ? Fd()
                        : open_in_root(top.get(), fs::path(directory) / path, O_PATH);
    if (!file) {
        return std::nullopt;
    }
    const std::string resolved = absolute("/" / name_of(file).lexically_relative(name_of(top)));
    return is_hosts(resolved) ? std::nullopt : std::optional(resolved);
}

std::optional<std::string> Caller::on_host(const std::string& path) const {
    const std::string whole = fs::path(directory) / path;
    const std::string parent = directory_of(whole);
    std::optional<std::string> real = resolve(whole);
    std::error_code absent;
    if (const auto above = real ? std::nullopt : resolve(parent)) {
        real = absolute(*above + "/" + whole.substr(parent.size()));
    } else if (!real && fs::exists(parent, absent)) {
        // It means nothing inside, so it is the host's already, as $SLURM_SUBMIT_DIR is.
        return std::nullopt;
    }
    // A mount's target may itself lie behind one of the image's links.
    const auto found = real ? path_on_host(*real, mounts) : std::nullopt;
    return found ? found : path_on_host(absolute(path), mounts);
}

std::optional<std::string> Caller::readable_on_host(const std::string& path) const {
    const auto real = resolve(path);
    std::error_code absent;
    if (!real || fs::is_directory(root + *real, absent)) {
        return std::nullopt;
    }
    // Under its own name if possible, as a job is called after its script.
    for (const std::string& inside : {absolute(path), *real}) {
        auto mounted = path_on_host(inside, mounts);
        if (mounted && fs::equivalent(*mounted, root + *real, absent)) {
            return mounted;
        }
    }
    return root + *real;
}

std::optional<std::string> Caller::find(const std::string& name) const {
    if (readable_on_host(name)) {
        return name;
    }
    const bool is_sought = !name.starts_with('/') && !name.starts_with('.');
    for (const std::string& place : split(is_sought ? value_or(variables, "PATH") : "", ':')) {
        if (std::string path = fs::path(place) / name; readable_on_host(path)) {
            return path;
        }
    }
    return std::nullopt;
}

void refuse_unmounted(const Caller& caller, const std::string& path, const std::string& what) {
    const auto real = caller.resolve(path);
    std::error_code absent;
    if (real && !fs::equivalent(caller.root + *real, caller.absolute(path), absent)) {
        throw Error(
            fmt::format("{}: Slurm would use this on the host, but {} is the container's own", what,
                        quote(*real)),
            "name a path in a mounted directory");
    }
}

}  // namespace brolga::runtime
