#include "parallax/common/files.hpp"

#include <dirent.h>
#include <fcntl.h>
#include <fmt/core.h>
#include <isa-l/crc64.h>
#include <pwd.h>
#include <unistd.h>

#include <algorithm>
#include <memory>

#include "base/atomic_file.hpp"
#include "base/process.hpp"
#include "base/text.hpp"
#include "parallax/common/errors.hpp"

namespace brolga::parallax {

namespace {

bool means_absent(int code) {
    return code == ENOENT || code == ENOTDIR || code == ESTALE;
}

}  // namespace

std::vector<std::string> list_directory(const std::string& path) {
    std::vector<std::string> names;
    const auto close = [](DIR* directory) { closedir(directory); };
    const std::unique_ptr<DIR, decltype(close)> directory(opendir(path.c_str()));
    while (directory) {
        errno = 0;
        const dirent* entry = readdir(directory.get());
        if (entry == nullptr) {
            break;
        }
        if (const std::string_view name = entry->d_name; name != "." && name != "..") {
            names.emplace_back(name);
        }
    }
    if (errno != 0 && !means_absent(errno)) {
        throw SystemError("cannot list " + quote(path));
    }
    std::sort(names.begin(), names.end());
    return names;
}

std::optional<struct stat> status_of(const std::string& path) {
    struct stat status {};
    if (lstat(path.c_str(), &status) == 0) {
        return status;
    }
    if (!means_absent(errno)) {
        throw SystemError("cannot look at " + quote(path));
    }
    return std::nullopt;
}

Fd create_exclusively(const std::string& path, mode_t mode) {
    const ExactModes exact;
    return Fd(open(path.c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, mode));
}

bool touch(const std::string& path, mode_t mode) {
    return utimensat(AT_FDCWD, path.c_str(), nullptr, AT_SYMLINK_NOFOLLOW) == 0 ||
           (errno == ENOENT && (create_exclusively(path, mode) || errno == EEXIST));
}

void remove_file(const std::string& path) {
    if (unlink(path.c_str()) != 0 && !means_absent(errno)) {
        throw SystemError("cannot remove " + quote(path));
    }
}

Fd make_nameless_file(const std::string& directory) {
    if (Fd file(open(directory.c_str(), O_RDWR | O_TMPFILE | O_CLOEXEC, 0600)); file) {
        return file;
    }
    const std::string path = directory + "/.spool.tmp-" + random_token();
    Fd file = open_file(path, O_RDWR | O_CREAT | O_EXCL, 0600);
    unlink(path.c_str());
    return file;
}

std::string checksum_of(int fd, const std::string& name) {
    std::vector<unsigned char> buffer(256 << 10);
    uint64_t sum = 0;
    for (off_t offset = 0;;) {
        throw_if_interrupted();
        const ssize_t count = TEMP_FAILURE_RETRY(pread(fd, buffer.data(), buffer.size(), offset));
        if (count < 0) {
            throw SystemError("cannot read " + quote(name));
        }
        if (count == 0) {
            return fmt::format("crc64:{:016x}", sum);
        }
        sum = crc64_ecma_refl(sum, buffer.data(), count);
        offset += count;
    }
}

uid_t outer_uid() {
    const uid_t inner = geteuid();
    for (const std::string& line :
         split(read_file_if_exists("/proc/self/uid_map", 1 << 16).value_or(""), '\n')) {
        const std::vector<std::string> range = split(line, ' ');
        if (range.size() == 3 && parse_number<uid_t>(range[0]) == inner) {
            return parse_number<uid_t>(range[1]).value_or(inner);
        }
    }
    return inner;
}

std::string user_name(uid_t uid) {
    const passwd* entry = getpwuid(uid);
    return entry != nullptr ? entry->pw_name : fmt::format("user {}", uid);
}

std::string process_space() {
    struct stat space {};
    const auto boot = read_file_if_exists("/proc/sys/kernel/random/boot_id", 100);
    return boot && stat("/proc/self/ns/pid", &space) == 0
               ? fmt::format("{}/{}", trim(*boot), space.st_ino)
               : random_token();
}

bool process_has_exited(pid_t pid) {
    const Fd process = open_process(pid);
    return process ? wait_readable({process.get()}, Deadline::after(std::chrono::seconds(0)))
                         .has_value()
                   : errno == ESRCH;
}

}  // namespace brolga::parallax
