#include "hooks/binaries/root_fs.hpp"

#include <dirent.h>
#include <fcntl.h>
#include <fmt/core.h>
#include <fnmatch.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <climits>

#include "base/error.hpp"
#include "base/fd_path.hpp"
#include "base/text.hpp"
#include "hooks/binaries/machine.hpp"

namespace brolga::hooks {

namespace {

constexpr size_t max_file_size = 64 << 20;

std::string kernel_path(const Fd& file) {
    std::array<char, PATH_MAX> buffer;
    const ssize_t length = readlink(path_of(file).c_str(), buffer.data(), buffer.size());
    if (length < 0) {
        throw SystemError("cannot read " + path_of(file), errno, "mount /proc");
    }
    return {buffer.data(), static_cast<size_t>(length)};
}

/// An image may hold a FIFO or a device where a file is expected, and opening one is not harmless.
Fd open_regular(const Fd& handle) {
    struct stat status {};
    if (!handle || fstat(handle.get(), &status) != 0 || !S_ISREG(status.st_mode)) {
        return {};
    }
    return Fd(open(path_of(handle).c_str(), O_RDONLY | O_CLOEXEC));
}

}  // namespace

RootFs::RootFs(const std::string& root)
    : root_(open_file(root, O_PATH | O_DIRECTORY)), root_path_(kernel_path(root_)) {
    if (root_path_ == "/") {
        root_path_.clear();
    }
}

std::optional<std::string> RootFs::path_of(const Fd& file) const {
    if (!file) {
        return std::nullopt;
    }
    const std::string path = kernel_path(file);
    return path.size() > root_path_.size() ? path.substr(root_path_.size()) : "/";
}

std::optional<std::string> RootFs::resolve(const std::string& path) {
    const auto [entry, is_new] = resolved_.try_emplace(path);
    if (is_new) {
        entry->second = path_of(open_in_root(fd(), path, O_PATH));
    }
    return entry->second;
}

std::optional<std::string> RootFs::read(const std::string& path) const {
    const Fd file = open_regular(open_in_root(fd(), path, O_PATH));
    if (!file) {
        return std::nullopt;
    }
    return read_all(file.get(), max_file_size, quote(path));
}

bool RootFs::is_empty_file(const std::string& path) const {
    struct stat status {};
    return fstat(open_in_root(fd(), path, O_PATH).get(), &status) == 0 && S_ISREG(status.st_mode) &&
           status.st_size == 0;
}

const std::vector<std::string>& RootFs::list(const std::string& directory) {
    const auto [entry, is_new] = listings_.try_emplace(directory);
    Fd file = is_new ? open_in_root(fd(), directory, O_RDONLY | O_DIRECTORY) : Fd();
    if (file) {
        const std::unique_ptr<DIR, int (*)(DIR*)> stream(fdopendir(file.release()), closedir);
        while (const dirent* each = stream ? readdir(stream.get()) : nullptr) {
            const std::string_view name = each->d_name;
            if (name != "." && name != "..") {
                entry->second.emplace_back(name);
            }
        }
    }
    return entry->second;
}

std::vector<std::string> RootFs::glob(const std::string& pattern) {
    std::vector<std::string> paths{""};
    for (const std::string& part : split(pattern, '/')) {
        std::vector<std::string> longer;
        for (const std::string& path : paths) {
            const std::string parent = path + "/";
            if (!is_pattern(part)) {
                if (resolve(parent + part)) {
                    longer.push_back(parent + part);
                }
                continue;
            }
            for (const std::string& name : list(path.empty() ? "/" : path)) {
                if (matches(part, name)) {
                    longer.push_back(parent + name);
                }
            }
        }
        paths = std::move(longer);
    }
    std::erase(paths, "");
    std::sort(paths.begin(), paths.end(),
              [](const auto& a, const auto& b) { return compare_names(a, b) > 0; });
    return paths;
}

std::optional<Binary> RootFs::binary(const std::string& path) {
    const std::optional<std::string> real = resolve(path);
    if (!real) {
        return std::nullopt;
    }
    const auto [entry, is_new] = binaries_.try_emplace(*real);
    if (is_new) {
        entry->second = Elf::map(open_regular(open_in_root(fd(), *real, O_PATH)).get());
    }
    return entry->second ? std::optional(Binary{*real, entry->second}) : std::nullopt;
}

const LoaderCache& RootFs::cache() {
    if (!cache_) {
        cache_ = std::make_unique<LoaderCache>(read("/etc/ld.so.cache").value_or(""));
    }
    return *cache_;
}

const std::vector<std::string>& RootFs::system_directories() {
    if (!system_directories_) {
        system_directories_.emplace();
        for (const std::string& leaf : {fmt::format("/lib/{}-linux-gnu", machine::name),
                                        std::string("/lib64"), std::string("/lib")}) {
            for (const char* prefix : {"", "/usr"}) {
                if (const auto real = resolve(prefix + leaf)) {
                    add_once(*system_directories_, *real);
                }
            }
        }
    }
    return *system_directories_;
}

std::optional<Binary> RootFs::system_library(const std::string& name) {
    std::vector<std::string> paths = cache().find(name);
    for (const std::string& directory : system_directories()) {
        paths.push_back(fmt::format("{}/{}", directory, name));
    }
    for (const std::string& path : paths) {
        if (auto found = binary(path)) {
            return found;
        }
    }
    return std::nullopt;
}

std::string directory_of(std::string_view path) {
    const size_t slash = path.rfind('/');
    return slash == 0 || slash == std::string_view::npos ? "/" : std::string(path.substr(0, slash));
}

std::string file_name_of(std::string_view path) {
    return std::string(path.substr(path.rfind('/') + 1));
}

bool is_pattern(std::string_view text) {
    return text.find_first_of("*?[") != std::string_view::npos;
}

bool matches(const std::string& pattern, std::string_view name) {
    // Most of a directory's thousands of names differ at one end or the other.
    constexpr std::string_view special = "*?[]\\";
    const std::string_view text = pattern;
    return name.starts_with(text.substr(0, text.find_first_of(special))) &&
           name.ends_with(text.substr(text.find_last_of(special) + 1)) &&
           fnmatch(pattern.c_str(), std::string(name).c_str(), 0) == 0;
}

bool matches_any(const std::vector<std::string>& patterns, std::string_view name) {
    return std::any_of(patterns.begin(), patterns.end(),
                       [&](const std::string& pattern) { return matches(pattern, name); });
}

}  // namespace brolga::hooks
