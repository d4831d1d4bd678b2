#include "mounter/loop_device.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <linux/fs.h>
#include <linux/loop.h>
#include <sys/file.h>
#include <sys/ioctl.h>
#include <sys/stat.h>

#include <cstring>
#include <filesystem>

#include "base/error.hpp"

namespace brolga::mounter {

namespace {

/// Another program may take a free device between our finding it and our setting it up.
constexpr int attempts = 16;

/// Tells our devices from those that an admin has made for the same file.
std::string label_for(const std::string& file_name) {
    return "brolga:" + file_name;
}

std::optional<LoopDevice> find_device(int file, const std::string& file_name) {
    struct stat status {};
    fstat(file, &status);
    for (const auto& entry : std::filesystem::directory_iterator("/sys/block")) {
        const std::string name = entry.path().filename();
        const Fd backing(name.starts_with("loop")
                             ? open((entry.path() / "loop/backing_file").c_str(), O_CLOEXEC)
                             : -1);
        if (!backing || read_all(backing.get(), 8192, name).find(file_name) == std::string::npos) {
            continue;
        }
        LoopDevice device{"/dev/" + name};
        device.fd.reset(open(device.path.c_str(), O_RDONLY | O_CLOEXEC));
        loop_info64 info{};
        if (ioctl(device.fd.get(), LOOP_GET_STATUS64, &info) == 0 &&
            info.lo_device == status.st_dev && info.lo_inode == status.st_ino &&
            label_for(file_name) == reinterpret_cast<const char*>(info.lo_file_name)) {
            return device;
        }
    }
    return std::nullopt;
}

/// With the 128 KiB of most kernels, tasks that load large libraries wait for one block at a time.
void read_further_ahead(int device) {
    constexpr unsigned long wanted_sectors = (2 << 20) / 512;
    unsigned long sectors = 0;
    if (ioctl(device, BLKRAGET, &sectors) == 0 && sectors < wanted_sectors) {
        ioctl(device, BLKRASET, wanted_sectors);
    }
}

LoopDevice make_device(int control, int file, const std::string& file_name) {
    loop_config config{.fd = static_cast<uint32_t>(file),
                       .info = {.lo_flags = LO_FLAGS_READ_ONLY | LO_FLAGS_AUTOCLEAR}};
    label_for(file_name).copy(reinterpret_cast<char*>(config.info.lo_file_name), LO_NAME_SIZE - 1);
    for (int attempt = 1;; ++attempt) {
        const int number = ioctl(control, LOOP_CTL_GET_FREE);
        if (number < 0) {
            throw SystemError("there is no free loop device");
        }
        LoopDevice device{fmt::format("/dev/loop{}", number)};
        device.fd = open_file(device.path, O_RDONLY);
        if (ioctl(device.fd.get(), LOOP_CONFIGURE, &config) == 0) {
            read_further_ahead(device.fd.get());
            return device;
        }
        if (errno != EBUSY || attempt == attempts) {
            throw SystemError("cannot set up " + device.path);
        }
    }
}

}  // namespace

LoopDevice loop_device_for(int file, const std::string& file_name) {
    const Fd control = open_file("/dev/loop-control", O_RDWR);
    // So that jobs which start together share a device too.
    flock(control.get(), LOCK_EX);
    auto found = find_device(file, file_name);
    return found ? std::move(*found) : make_device(control.get(), file, file_name);
}

}  // namespace brolga::mounter
