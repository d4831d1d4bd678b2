#include "hooks/actions/ssh.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <netdb.h>
#include <netinet/in.h>
#include <sched.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <list>

#include "base/atomic_file.hpp"
#include "base/error.hpp"
#include "base/layout.hpp"
#include "base/process.hpp"
#include "base/text.hpp"
#include "base/wire.hpp"
#include "hooks/actions/ssh_session.hpp"
#include "hooks/binaries/machine.hpp"
#include "hooks/selection/host_parts.hpp"

namespace brolga::hooks {

namespace {

constexpr size_t max_keys_size = 1 << 20;
constexpr size_t max_connections = 64;
const std::string home = ssh_session::home;

std::string authorized_keys(const Feature& feature, const ContainerConfig& container) {
    std::string path = feature.option("authorize_ssh_key", container.annotations);
    const std::string hint =
        "set the annotation ssh.authorize_ssh_key to the absolute path of your public key";
    if (path.empty()) {
        path = container.host_home + "/.ssh/authorized_keys";
    }
    std::string keys = path.starts_with('/') ? RootFs("/").read(path).value_or("") : "";
    if (trim(keys).empty() || keys.size() > max_keys_size) {
        throw Error("ssh: cannot read a public key from " + quote(path), hint);
    }
    if (keys.find("PRIVATE KEY") != std::string::npos) {
        throw Error("ssh: " + quote(path) + " is a private key", hint);
    }
    return keys;
}

/// Puts the user's one host key at `name` in `directory`, so that their client knows it from job to
/// job and from node to node. The key that is there becomes that key, if they have none yet.
void share_host_key(const Fd& directory, const char* name, const std::string& users_home) {
    namespace fs = std::filesystem;
    const fs::path own = fmt::format("/proc/self/fd/{}/{}", directory.get(), name);
    const fs::path kept = fs::path(users_home) / ".local/state/brolga/ssh_host_key";
    // Without a home to keep it in, the new key serves this container alone.
    if (!kept.is_absolute() || access(users_home.c_str(), W_OK) != 0) {
        return;
    }
    try {
        if (!fs::exists(kept)) {
            fs::create_directories(kept.parent_path());
            const AtomicFile file(kept, 0600);
            write_all(file.fd(), read_file(own, max_keys_size), quote(kept.string()));
            // Unlike a rename, this lets the first of several nodes win.
            if (fsync(file.fd()) != 0 ||
                (link(file.temporary_path().c_str(), kept.c_str()) != 0 && errno != EEXIST)) {
                return;
            }
        }
        write_file(own, read_file(kept, max_keys_size), 0600);
    } catch (const std::exception&) {
        return;  // A full quota must not keep the user out.
    }
}

/// Gives the host's programs a directory of links to exactly the libraries that they need.
class Toolbox {
public:
    explicit Toolbox(ImageLibraries& image)
        : links_(make_directories_in_root(image.files().fd(), home + "/lib")) {}

    std::vector<Bind> mounts;

    void add(const std::string& name, const std::string& host_path) {
        const std::optional<Binary> file = host_.binary(host_path);
        if (!file) {
            throw Error("ssh: " + quote(host_path) + " is not a program for this machine");
        }
        link(name, *file);
    }

private:
    void link(const std::string& name, const Binary& file) {
        if (!linked_.insert(name).second) {
            return;
        }
        const std::string directory = directory_of(file.path);
        const auto [mounted, is_new] =
            directories_.try_emplace(directory, fmt::format("{}/{}", home, directories_.size()));
        if (is_new) {
            mounts.push_back({directory, mounted->second});
        }
        const std::string target = mounted->second + "/" + file_name_of(file.path);
        unlinkat(links_.get(), name.c_str(), 0);
        if (symlinkat(target.c_str(), links_.get(), name.c_str()) != 0) {
            throw SystemError("ssh: cannot make a link to " + quote(target));
        }
        for (const std::string& needed : file.elf->needed) {
            const std::optional<Binary> library = host_.system_library(needed);
            if (!library) {
                throw Error(
                    fmt::format("ssh: {} needs {}, which the host lacks", file.path, needed));
            }
            link(needed, *library);
        }
    }

    RootFs host_{"/"};
    Fd links_;
    std::set<std::string> linked_;
    std::map<std::string, std::string> directories_;
};

Fd listen_on(const std::string& address, const std::string& port) {
    addrinfo wanted{.ai_flags = AI_PASSIVE | AI_NUMERICHOST, .ai_socktype = SOCK_STREAM};
    // With no address, one IPv6 socket serves both families, where there is IPv6.
    for (const std::string& each : address.empty() ? Names{"::", "0.0.0.0"} : Names{address}) {
        addrinfo* found = nullptr;
        if (getaddrinfo(each.c_str(), port.c_str(), &wanted, &found) != 0) {
            throw Error("ssh: " + quote(address) + " is not an IP address");
        }
        const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(found, freeaddrinfo);
        Fd listener(socket(found->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
        const int yes = 1;
        const int no = 0;
        setsockopt(listener.get(), SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes);
        setsockopt(listener.get(), IPPROTO_IPV6, IPV6_V6ONLY, &no, sizeof no);
        if (bind(listener.get(), found->ai_addr, found->ai_addrlen) == 0 &&
            listen(listener.get(), SOMAXCONN) == 0) {
            return listener;
        }
        if (errno == EADDRINUSE || each != "::") {
            throw SystemError("ssh: cannot listen on port " + port, errno,
                              "remove the annotation ssh.port, and a free one is chosen");
        }
    }
    throw Error("ssh: this node has no IPv6");
}

int port_of(const Fd& listener) {
    // The port is at the same place in both families' addresses.
    sockaddr_in6 address{};
    socklen_t size = sizeof address;
    getsockname(listener.get(), reinterpret_cast<sockaddr*>(&address), &size);
    return ntohs(address.sin6_port);
}

/// Joins those of the container's namespaces that are not ours already, and becomes its user.
void enter(int pid, const Fd& container) {
    int kinds = 0;
    for (const auto& [name, kind] :
         {std::pair("user", CLONE_NEWUSER), std::pair("mnt", CLONE_NEWNS),
          std::pair("pid", CLONE_NEWPID), std::pair("net", CLONE_NEWNET),
          std::pair("ipc", CLONE_NEWIPC), std::pair("uts", CLONE_NEWUTS)}) {
        struct stat ours {};
        struct stat theirs {};
        stat(fmt::format("/proc/self/ns/{}", name).c_str(), &ours);
        stat(fmt::format("/proc/{}/ns/{}", pid, name).c_str(), &theirs);
        kinds |= ours.st_ino != theirs.st_ino ? kind : 0;
    }
    const Fd directory = open_file(fmt::format("/proc/{}/cwd", pid), O_PATH);
    const Fd process = open_file(fmt::format("/proc/{}", pid), O_PATH);
    struct stat owner {};
    if (setns(container.get(), kinds) != 0 || fchdir(directory.get()) != 0 ||
        fstat(process.get(), &owner) != 0 || setgid(owner.st_gid) != 0 ||
        setuid(owner.st_uid) != 0) {
        throw SystemError("cannot enter the container");
    }
}

int serve_connection(int pid, const Fd& container, const Fd& connection) {
    const Fd variables =
        make_memory_file(read_file(fmt::format("/proc/{}/environ", pid), 16 << 20));
    enter(pid, container);
    const std::string tools = home + "/lib";
    // -i serves one connection, -s refuses passwords and -m leaves out the message of the day.
    return spawn({.argv = {ssh_session::loader, "--library-path", tools, tools + "/dropbear", "-i",
                           "-s", "-m", "-r", home + "/host_key"},
                  .env = {{"LD_PRELOAD", tools + "/session.so"}},
                  .fds = {{0, connection.get()},
                          {1, connection.get()},
                          {ssh_session::variables_fd, variables.get()}},
                  .die_with_parent = true})
        .wait(Deadline::never())
        .value_or(1);
}

int listen_until_container_ends(int pid, const Fd& container, const Fd& listener) {
    setsid();
    const Fd null = open_file("/dev/null", O_RDWR);
    for (const int standard : {0, 1, 2}) {
        dup2(null.get(), standard);
    }
    std::list<Process> connections;
    while (wait_readable({container.get(), listener.get()}, Deadline::never()) == 1) {
        const Fd connection(accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC));
        connections.remove_if(
            [](Process& each) { return each.wait(Deadline::after({})).has_value(); });
        if (connection && connections.size() < max_connections) {
            connections.push_back(
                fork_process([&] { return serve_connection(pid, container, connection); }));
        }
    }
    return 0;
}

}  // namespace

SshServer prepare_ssh(const Feature& feature, const ContainerConfig& container,
                      ImageLibraries& image) {
    const std::string port = feature.option("port", container.annotations);
    if (!parse_number<uint16_t>(port)) {
        throw Error("ssh: the annotation ssh.port is " + quote(port), "write a port's number");
    }
    const std::string keys = authorized_keys(feature, container);
    const Fd directory = make_directories_in_root(image.files().fd(), home + "/.ssh");
    unlinkat(directory.get(), "authorized_keys", 0);
    const Fd file(
        openat(directory.get(), "authorized_keys", O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644));
    write_all(file.get(), keys, "the container's authorized_keys");

    const std::string name = value_or(feature.options, "program");
    const std::string dropbear = find_host_program(name, {}).value_or(name);
    Toolbox toolbox(image);
    toolbox.add("dropbear", dropbear);
    toolbox.add("loader", std::string(machine::glibc_loader));
    toolbox.add("session.so", installed_path("libexec/brolga/brolga-ssh-session.so"));
    if (const auto sftp = find_program(
            "sftp-server", "/usr/lib/openssh:/usr/libexec/openssh:/usr/lib/ssh:/usr/libexec/ssh")) {
        toolbox.add("sftp-server", *sftp);
    }

    const Fd key_directory = make_directories_in_root(image.files().fd(), home);
    unlinkat(key_directory.get(), "host_key", 0);
    const std::string key_maker =
        find_host_program("dropbearkey", {directory_of(dropbear)}).value_or("dropbearkey");
    const auto run_key_maker = [&](Names arguments, const std::string& hint) {
        arguments.insert(arguments.begin(), {key_maker, "-f", "/proc/self/fd/3/host_key"});
        const Output output = run({.argv = arguments, .fds = {{3, key_directory.get()}}},
                                  Deadline::after(std::chrono::seconds(20)));
        if (output.status != 0) {
            throw Error(fmt::format("ssh: cannot get a host key: {}", trim(output.err)), hint);
        }
        return output.out;
    };
    run_key_maker({"-t", "ed25519"}, "");
    share_host_key(key_directory, "host_key", container.host_home);
    const std::string shown =
        run_key_maker({"-y"}, "remove ~/.local/state/brolga/ssh_host_key, and a new one is made");
    const size_t digest = std::min(shown.find("SHA256:"), shown.size());
    return {
        toolbox.mounts,
        {feature.option("address", container.annotations), port,
         std::string(trim(shown.substr(digest))), value_or(container.variables, "SLURM_JOB_ID")}};
}

std::string start_ssh(int container_pid, const Names& arguments) {
    const Fd container = open_process(container_pid);
    // A step inside a batch script inherits the port on which the script's container listens. The
    // first of a job's containers claims it, for as long as its listener lives.
    const std::string& job = arguments.at(3);
    const Fd claim = wire::make_socket();
    const bool is_first =
        job.empty() ||
        wire::listen_on(claim.get(), fmt::format("@brolga-ssh/{}/{}", job, arguments.at(1)));
    const Fd listener = listen_on(arguments.at(0), is_first ? arguments.at(1) : "0");
    fork_process([&] {
        return listen_until_container_ends(container_pid, container, listener);
    }).release();
    return fmt::format("connect with \"ssh -p {} {}\"; the host key is {}", port_of(listener),
                       arguments[0].empty() ? host_name() : arguments[0], arguments.at(2));
}

}  // namespace brolga::hooks
