#include "parallax/common/files.hpp"

#include <dirent.h>
#include <fcntl.h>
#include <fmt/core.h>
#include <isa-l/crc64.h>
#include <pwd.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <future>
#include <memory>

#include "base/atomic_file.hpp"
#include "base/process.hpp"
#include "base/text.hpp"
#include "parallax/common/errors.hpp"
#include "parallax/common/file_io.hpp"
#include "parallax/common/resources.hpp"

namespace brolga::parallax {

namespace {

bool means_absent(int code) {
    return code == ENOENT || code == ENOTDIR || code == ESTALE;
}

uint64_t crc64_of(int fd, uint64_t offset, uint64_t end, const std::string& name) {
    std::vector<char> buffer(256 << 10);
    uint64_t sum = 0;
    for (; offset < end; offset += buffer.size()) {
        throw_if_interrupted();
        const size_t count = read_up_to(fd, offset, buffer.data(),
                                        std::min<uint64_t>(buffer.size(), end - offset), name);
        sum = crc64_ecma_refl(sum, reinterpret_cast<unsigned char*>(buffer.data()), count);
    }
    return sum;
}

/// Of two polynomials, modulo CRC-64's. The highest bit is the constant term.
uint64_t crc64_product(uint64_t left, uint64_t right) {
    constexpr uint64_t polynomial = 0xc96c5795d7870f42;
    uint64_t product = 0;
    for (; left != 0; left <<= 1) {
        product ^= (left >> 63) * right;
        right = (right >> 1) ^ ((right & 1) * polynomial);
    }
    return product;
}

/// What the checksum of some data adds to that of the next `bytes`, in the checksum of both.
uint64_t crc64_shifted(uint64_t sum, uint64_t bytes) {
    constexpr uint64_t one_byte = uint64_t{1} << (63 - 8);
    for (uint64_t power = one_byte; bytes != 0; bytes >>= 1) {
        sum = (bytes & 1) != 0 ? crc64_product(sum, power) : sum;
        power = crc64_product(power, power);
    }
    return sum;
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
    constexpr uint64_t least_part = 16 << 20, most_parts = 8;
    struct stat status {};
    if (fstat(fd, &status) != 0) {
        throw SystemError("cannot read " + quote(name));
    }
    const auto size = static_cast<uint64_t>(status.st_size);
    const uint64_t parts =
        std::clamp<uint64_t>(size / least_part, 1, std::min(most_parts, allowed_cpus()));
    const auto start = [&](uint64_t part) { return size * part / parts; };
    std::vector<std::future<uint64_t>> sums;
    for (uint64_t part = 0; part < parts; ++part) {
        const auto policy =
            part == 0 ? std::launch::deferred : std::launch::async | std::launch::deferred;
        sums.push_back(std::async(policy, crc64_of, fd, start(part), start(part + 1), quote(name)));
    }
    uint64_t sum = 0;
    for (uint64_t part = 0; part < parts; ++part) {
        sum = crc64_shifted(sum, start(part + 1) - start(part)) ^ sums[part].get();
    }
    return fmt::format("crc64:{:016x}", sum);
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
