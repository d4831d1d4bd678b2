#include "runtime/keeper/container/root_setup.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>

#include <array>
#include <filesystem>

#include "base/error.hpp"
#include "base/text.hpp"
#include "guest/guest.hpp"
#include "runtime/relay/host_commands.hpp"

namespace brolga::runtime {

namespace {

constexpr size_t database_limit = 64 << 20;

/// A later step of a named container makes mount points among the user's own changes. This time of
/// modification tells them apart, and goes with the first write.
constexpr timespec mount_point_time{.tv_sec = 86'413, .tv_nsec = 0};

bool has_mount_point_time(const struct stat& status) {
    return status.st_mtim.tv_sec == mount_point_time.tv_sec &&
           (S_ISDIR(status.st_mode) || status.st_size == 0);
}

/// The parts of `path` that are yet to be made, or were made for another mount.
std::vector<std::string> parts_for_mounts(int root, const std::string& path) {
    std::vector<std::string> parts;
    for (std::filesystem::path part = path; part.has_relative_path(); part = part.parent_path()) {
        const Fd existing = open_in_root(root, part, O_PATH);
        if (struct stat status{};
            existing && (fstat(existing.get(), &status) != 0 || !has_mount_point_time(status))) {
            break;
        }
        parts.push_back(part);
    }
    return parts;
}

bool same_file(int a, int b) {
    struct stat first {};
    struct stat second {};
    return fstat(a, &first) == 0 && fstat(b, &second) == 0 && first.st_ino == second.st_ino &&
           first.st_dev == second.st_dev;
}

/// Rewrites /etc/passwd or /etc/group with `line` in place of any entry with its name or id.
void put_entry(int root, const std::string& file, const std::string& line) {
    const std::string path = "/etc/" + file;
    const std::vector<std::string> ours = split(line, ':', true);
    std::string text;
    if (const Fd old = open_in_root(root, path, O_RDONLY | O_NONBLOCK)) {
        for (const std::string& entry : split(read_all(old.get(), database_limit, path), '\n')) {
            const std::vector<std::string> fields = split(entry, ':', true);
            if (fields.size() < 3 || (fields[0] != ours[0] && fields[2] != ours[2])) {
                text += entry + "\n";
            }
        }
    }
    const Fd etc = make_directories_in_root(root, "/etc");
    unlinkat(etc.get(), file.c_str(), 0);
    const Fd fresh = open_in_root(root, path, O_WRONLY | O_CREAT | O_EXCL, 0644);
    if (!fresh) {
        throw SystemError("cannot write the container's " + path);
    }
    write_all(fresh.get(), text + line + "\n", "the container's " + path);
}

}  // namespace

void add_account(int root, const Account& account, const std::string& home) {
    const char* shell = open_in_root(root, "/bin/bash", O_PATH) ? "/bin/bash" : "/bin/sh";
    const bool fits = home.find_first_of(":\n") == std::string::npos;
    put_entry(root, "passwd",
              fmt::format("{0}:x:{1}:{2}:{0}:{3}:{4}", account.name, account.uid, account.gid,
                          fits ? home : account.home, shell));
    put_entry(root, "group", fmt::format("{}:x:{}:", account.group, account.gid));
}

std::vector<std::string> add_scratch_directories(int root, const Variables& variables) {
    std::vector<std::string> made;
    for (const std::string& given : {std::string("/tmp"), std::string("/var/tmp"),
                                     value_or(variables, "HOME"), value_or(variables, "TMPDIR")}) {
        const std::string path =
            std::filesystem::path(given + "/.").lexically_normal().parent_path();
        const auto covers = [&](const std::string& directory) {
            return is_within(path, directory);
        };
        if (!given.starts_with('/') || path == "/" || covers("/dev") || covers("/proc") ||
            covers("/sys")) {
            continue;
        }
        try {
            make_directories_in_root(root, path);
        } catch (const SystemError& error) {
            // An image may have a file or a dead link there. That need not stop the job.
            if (error.code() == ENOSPC) {
                throw;
            }
            continue;
        }
        if (std::none_of(made.begin(), made.end(), covers)) {
            made.push_back(path);
        }
    }
    return made;
}

void add_slurm_commands(int root) {
    const Fd usr_bin = make_directories_in_root(root, "/usr/bin");
    const Fd bin = open_in_root(root, "/bin", O_PATH | O_DIRECTORY);
    for (const Fd* directory : {&usr_bin, &bin}) {
        if (!*directory || (directory == &bin && same_file(bin.get(), usr_bin.get()))) {
            continue;
        }
        for (const char* name : slurm_commands) {
            // The image's own copy would lack the site's configuration and authentication.
            unlinkat(directory->get(), name, 0);
            if (symlinkat(guest::program, directory->get(), name) != 0) {
                throw SystemError(fmt::format("cannot add {} to the container", name));
            }
        }
    }
}

Fd make_mount_point(int root, const std::string& path, bool is_directory) {
    const std::vector<std::string> parts = parts_for_mounts(root, path);
    if (is_directory) {
        make_directories_in_root(root, path);
    } else if (!open_in_root(root, path, O_PATH)) {
        make_directories_in_root(root, std::filesystem::path(path).parent_path());
        if (!open_in_root(root, path, O_WRONLY | O_CREAT, 0644)) {
            throw SystemError("cannot make the file " + quote(path));
        }
    }
    for (const std::string& part : parts) {
        const std::array<timespec, 2> times{mount_point_time, mount_point_time};
        futimens(open_in_root(root, part, O_RDONLY).get(), times.data());
    }
    return open_in_root(root, path, O_PATH);
}

bool is_untouched_mount_point(const std::string& path) {
    struct stat status {};
    return lstat(path.c_str(), &status) == 0 && has_mount_point_time(status);
}

}  // namespace brolga::runtime
