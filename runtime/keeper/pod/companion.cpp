#include "runtime/keeper/pod/companion.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>

#include <csignal>

#include "base/fd_path.hpp"
#include "base/text.hpp"
#include "edf/faults.hpp"
#include "edf/template.hpp"
#include "runtime/keeper/pod/network_probe.hpp"

namespace brolga::runtime {

namespace {

/// Where `name` is on the PATH of a container, whose links mean nothing from outside.
std::string find_inside(const std::string& name, const Container& container) {
    if (name.find('/') != std::string::npos) {
        return name;
    }
    const Fd root = open_root_of(container.anchor);
    for (const std::string& directory :
         split(value_or(container.variables, "PATH", system_path), ':')) {
        std::string path = fmt::format("{}/{}", directory, name);
        const Fd file = directory.starts_with('/') ? open_in_root(root.get(), path, O_PATH) : Fd();
        struct stat status {};
        if (file && fstat(file.get(), &status) == 0 && S_ISREG(status.st_mode) &&
            (status.st_mode & 0111) != 0) {
            return path;
        }
    }
    throw Error(fmt::format("there is no {} on the container's PATH", quote(name)),
                "\"command\" is a list with one word in each entry, and no shell reads it");
}

}  // namespace

Companion::Companion(const pod::Member& described, Plan planned, const KeeperInput& input,
                     Filesystems& filesystems)
    : member(described),
      plan(std::move(planned)),
      launch(input, plan, filesystems, Launch::Role::companion),
      job_(input.step.variables) {}

void Companion::begin(join::Ticket ticket, LogWriter log) {
    ticket_ = std::move(ticket);
    log_ = std::move(log);
    restart();
}

void Companion::restart() {
    try {
        process_ = execute(command(), log_.value().fd());
    } catch (const Error& error) {
        throw failure(fmt::format("cannot start: {}", error.what()), error.hint());
    }
    running_ = true;
}

int Companion::reap() {
    // Until it is waited for, its process id cannot pass to another group.
    kill(-process_.pid(), SIGKILL);
    running_ = false;
    return process_.wait(Deadline::never()).value_or(1);
}

void Companion::terminate() const {
    process_.signal(SIGTERM);
}

std::optional<std::string> Companion::try_probe(const pod::Probe& probe) const {
    if (probe.kind != pod::Probe::Kind::exec) {
        const std::string text = edf::expand(probe.port, job_, {});
        const uint16_t port = parse_number<uint16_t>(text).value_or(0);
        if (port == 0) {
            throw Error(quote(text) + " is not a port's number");
        }
        return try_network_probe(probe, port);
    }
    const Fd output = make_memory_file();
    Process process = execute(expanded(probe.command), output.get());
    const bool ended =
        wait_readable({process.fd()}, Deadline::after(std::chrono::seconds(probe.timeout)))
            .has_value();
    kill(-process.pid(), SIGKILL);
    if (!ended) {
        return fmt::format("its command took more than {} s", probe.timeout);
    }
    const int status = process.wait(Deadline::never()).value_or(1);
    if (status == 0) {
        return std::nullopt;
    }
    const std::string said(trim(read_tail(output.get(), 300)));
    return fmt::format("its command ended with status {}{}", status,
                       said.empty() ? "" : " and said " + quote(said));
}

std::string Companion::title() const {
    return fmt::format("the {} {}", pod::describe(member.role), quote(member.name));
}

Error Companion::failure(const std::string& what, const std::string& hint) const {
    const std::string tail(trim(flush_log()));
    const std::string output = tail.empty() ? "" : "; its output ends:\n" + tail;
    return edf::located(member.origin, fmt::format("{} {}{}", title(), what, output), hint);
}

std::vector<std::string> Companion::expanded(const std::vector<std::string>& templates) const {
    std::vector<std::string> words;
    words.reserve(templates.size());
    for (const std::string& each : templates) {
        words.push_back(edf::expand(each, job_, {}));
    }
    return words;
}

std::vector<std::string> Companion::command() const {
    const parallax::ImageConfig& image = plan.image().config;
    std::vector<std::string> words =
        member.command.empty() ? image.entrypoint : expanded(member.command);
    if (member.command.empty() && !words.empty() && words[0].empty()) {
        words.clear();
    }
    const std::vector<std::string> rest = member.command.empty() && member.arguments.empty()
                                              ? image.command
                                              : expanded(member.arguments);
    words.insert(words.end(), rest.begin(), rest.end());
    if (words.empty()) {
        throw Error("its image has no command", "give it a \"command\"");
    }
    return words;
}

Process Companion::execute(std::vector<std::string> argv, int output) const {
    argv[0] = find_inside(argv[0], launch.container());
    return spawn({.argv = std::move(argv),
                  .env = launch.container().variables,
                  .fds = {{1, output}, {2, output}},
                  .prepare = [this] {
                      setpgid(0, 0);
                      join::enter(ticket_);
                  }});
}

}  // namespace brolga::runtime
