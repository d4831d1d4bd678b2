#include "plugin/mount/listener.hpp"

#include <sys/eventfd.h>
#include <sys/mount.h>
#include <sys/stat.h>

#include <csignal>
#include <filesystem>

#include "base/error.hpp"
#include "base/layout.hpp"
#include "base/process.hpp"
#include "base/text.hpp"
#include "base/wire.hpp"
#include "join/mount_request.hpp"
#include "plugin/spank.hpp"

namespace brolga::plugin::mount {

namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

constexpr auto mounter_limit = 60s;
/// Each costs a process of root's, and perhaps a line in slurmd's log. A step asks once for each of
/// its images; one that holds named containers may run out, and then uses FUSE.
constexpr int most_requests = 64;

/// Users can pass through, but neither list nor change it.
void make_directory(const std::string& path) {
    if ((mkdir(path.c_str(), 0711) != 0 && errno != EEXIST) || chmod(path.c_str(), 0711) != 0) {
        throw SystemError("cannot make " + quote(path));
    }
}

}  // namespace

Listener::Listener(uint32_t job, uint32_t step, uid_t user,
                   const std::vector<std::string>& arguments)
    : address_(join::mounter_address(job, step)),
      mounter_{installed_path(join::mounter_program), join::job_mounts_directory(job)},
      socket_(wire::make_socket()),
      stop_(eventfd(0, EFD_CLOEXEC)) {
    mounter_.insert(mounter_.end(), arguments.begin(), arguments.end());
    make_directory(join::mounts_directory);
    make_directory(join::job_mounts_directory(job));
    unlink(address_.c_str());
    // The socket's file takes its mode from the socket, so it is never open to others.
    if (!stop_ || fchmod(socket_.get(), 0600) != 0 || !wire::listen_on(socket_.get(), address_) ||
        chown(address_.c_str(), user, 0) != 0) {
        throw SystemError("cannot listen on " + quote(address_));
    }
    thread_ = std::thread([this] { serve(); });
}

Listener::~Listener() {
    eventfd_write(stop_.get(), 1);
    thread_.join();
    unlink(address_.c_str());
}

void Listener::serve() noexcept {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, nullptr);
    try {
        for (int served = 0; wait_readable({stop_.get(), socket_.get()}, Deadline::never()) == 1;
             ++served) {
            if (served == most_requests) {
                throw Error("it has asked for too many");
            }
            Fd connection(accept4(socket_.get(), nullptr, nullptr, SOCK_CLOEXEC));
            if (!connection) {
                throw SystemError("cannot accept a connection");
            }
            run_mounter(std::move(connection));
        }
    } catch (const std::exception& error) {
        slurm_info("brolga: no more kernel mounts for this step: %s", error.what());
        // Those who ask from now on are refused at once, and use FUSE.
        unlink(address_.c_str());
        socket_.reset();
    }
}

void Listener::run_mounter(Fd connection) {
    const Fd errors = make_memory_file();
    const Process mounter = spawn(
        {.argv = mounter_, .fds = {{0, connection.get()}, {2, errors.get()}}, .directory = "/"});
    // A task that slurmstepd forks meanwhile has a copy, so closing it would not end the caller's
    // wait for a mounter that has died.
    if (mounter.fd() >= 0) {
        wait_readable({stop_.get(), mounter.fd()}, Deadline::after(mounter_limit));
    }
    shutdown(connection.get(), SHUT_RDWR);
    if (const std::string said = read_tail(errors.get(), 2000); !said.empty()) {
        slurm_info("brolga: no kernel mount: %s", joined(split(said, '\n'), "; ").c_str());
    }
}

void release_job(uint32_t job) {
    const std::string directory = join::job_mounts_directory(job);
    std::error_code absent;
    for (const auto& image : fs::directory_iterator(directory + "/images", absent)) {
        umount2(image.path().c_str(), MNT_DETACH | UMOUNT_NOFOLLOW);
        rmdir(image.path().c_str());
    }
    // One level only, so that a mount which has stayed is never entered.
    for (const auto& entry : fs::directory_iterator(directory, absent)) {
        fs::remove(entry.path());
    }
    fs::remove(directory);
}

}  // namespace brolga::plugin::mount
