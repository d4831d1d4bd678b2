#include "runtime/keeper/container/root_setup.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>

#include <filesystem>

#include "base/error.hpp"
#include "base/text.hpp"
#include "guest/guest.hpp"
#include "runtime/relay/host_commands.hpp"

namespace brolga::runtime {

namespace {

constexpr size_t database_limit = 64 << 20;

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
    // With "x" for the password, PAM would refuse the account for its lack of a shadow entry.
    put_entry(root, "passwd",
              fmt::format("{0}:*:{1}:{2}:{0}:{3}:{4}", account.name, account.uid, account.gid,
                          fits ? home : account.home, shell));
    put_entry(root, "group", fmt::format("{}:x:{}:", account.group, account.gid));
}

void let_apt_stay_root(int root) {
    if (const Fd file =
            open_in_root(root, "/etc/apt/apt.conf.d/00brolga", O_WRONLY | O_CREAT | O_EXCL, 0644)) {
        write_all(file.get(), "APT::Sandbox::User \"root\";\n", "the container's setting for apt");
    }
}

std::vector<std::string> add_scratch_directories(int root, std::vector<std::string> paths) {
    paths.insert(paths.begin(), {"/tmp", "/var/tmp"});
    std::vector<std::string> made;
    for (const std::string& given : paths) {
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

}  // namespace brolga::runtime
