#include "runtime/setup/run_setup.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>

#include <csignal>
#include <filesystem>

#include "base/fd_path.hpp"
#include "base/log.hpp"
#include "base/text.hpp"
#include "edf/faults.hpp"
#include "parallax/store/lease.hpp"
#include "runtime/command/foreground.hpp"
#include "runtime/common/image_options.hpp"
#include "runtime/common/setup_files.hpp"
#include "runtime/results/to_store.hpp"

namespace brolga::runtime {

namespace {

using namespace std::chrono_literals;

/// Nothing below /tmp is saved.
constexpr const char* working_directory = "/tmp/setup";

/// Nobody is there to answer questions, and a cache would only be ballast in the image.
Variables sealed_variables(const Variables& users) {
    Variables variables{{"DEBIAN_FRONTEND", "noninteractive"},
                        {"PIP_NO_CACHE_DIR", "1"},
                        {"PIP_ROOT_USER_ACTION", "ignore"}};
    for (const char* name :
         {"http_proxy", "https_proxy", "no_proxy", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY"}) {
        if (const auto found = users.find(name); found != users.end()) {
            variables.insert(*found);
        }
    }
    return variables;
}

Supervision sealed_container(const parallax::Image& image, const SetupWanted& wanted) {
    Request request{.remap_root = true};
    request.environment.image = {image.name};
    request.environment.mounts = {
        {.kind = edf::Mount::Kind::tmpfs, .source = "tmpfs", .target = "/dev/shm"}};
    const auto keep = [image](const KeeperInput& input) {
        Plan plan{
            .request = input.request, .environment = input.request.environment, .is_sealed = true};
        plan.acquired.image = image;
        use_roots_home(plan.environment);
        Phases timer(input.supervisor);
        input.supervisor.record("image", image.name);
        input.supervisor.record("digest", image.digest);
        keep_planned(input, plan, timer);
    };
    return {.step = {.site_directory = wanted.site_directory,
                     .variables = sealed_variables(wanted.variables),
                     .directory = "/"},
            .keeper = keep,
            .request = std::move(request),
            .serves_slurm_commands = false};
}

void run_command(const edf::Setting<std::string>& command, const Container& container,
                 Deadline deadline) {
    log::info(fmt::format("[setup] {}", command.value));
    join::Ticket ticket = container.entrance();
    ticket.directory = working_directory;
    Variables variables = container.variables;
    variables["PWD"] = working_directory;
    // On stderr, as stdout is for sbatch's job id and for the job's own output.
    Process shell = spawn({.argv = {"/bin/sh", "-c", command.value},
                           .env = std::move(variables),
                           .fds = {{1, 2}, {2, 2}},
                           .prepare = [&] {
                               // It cannot reach the user's terminal then.
                               setsid();
                               umask(022);
                               join::enter(ticket);
                           }});
    std::optional<int> status;
    while (!(status = shell.wait(Deadline::after(100ms)))) {
        if (parallax::interrupted) {
            throw Error("[setup] was interrupted, and nothing has been stored");
        }
        if (deadline.passed()) {
            throw edf::located(
                command.origin,
                "this command of [setup] was still running when the time for an import had passed",
                "an admin can raise timeouts.import");
        }
    }
    if (*status != 0) {
        throw edf::located(command.origin,
                           fmt::format("the command {} of [setup] failed with status {}",
                                       edf::brief(command.value), *status),
                           "its output is above, and nothing has been stored; to try commands out, "
                           "use \"brolga run --remap-root --image IMAGE\"");
    }
}

class SetupRun {
public:
    explicit SetupRun(const SetupWanted& wanted)
        : wanted_(wanted),
          request_(decode_request(wanted.request)),
          options_(image_options(edf::load_site(wanted.site_directory), wanted.variables)),
          keys_(setup_keys(request_, wanted.base)) {}

    void run() { result_of(keys_.size()); }

private:
    /// The result of the first `count` tables.
    parallax::AcquiredImage result_of(size_t count) {
        if (count == 0) {
            return {wanted_.base};
        }
        const std::string& key = keys_.at(count - 1);
        std::optional<parallax::AcquiredImage> result;
        const auto exists = [&] {
            return (result = parallax::find_derived(key, options_)).has_value();
        };
        if (exists()) {
            return std::move(*result);
        }
        const parallax::AcquiredImage below = result_of(count - 1);
        const auto lease = parallax::Lease::take(
            parallax::Store::create(options_.import_store, options_), "setup-" + key,
            "run the same [setup]", exists,
            parallax::lease_timing(options_.variables, options_.import_timeout));
        return lease ? build(count - 1, below.image) : std::move(result.value());
    }

    parallax::AcquiredImage build(size_t index, const parallax::Image& image) {
        const edf::Setup& setup = request_.environment.setup.at(index);
        std::optional<ForegroundContainer> running;
        try {
            running.emplace(sealed_container(image, wanted_));
        } catch (const Error& error) {
            parallax::throw_if_interrupted();
            throw SetupUnavailable(error.what());
        }
        const Container& container = running->container();
        const Fd root = open_root_of(container.anchor);
        if (!open_in_root(root.get(), "/bin/sh", O_PATH)) {
            throw edf::located(setup.origin, "the image has no /bin/sh, which [setup] needs",
                               "use \"brolga build\" with COPY for such an image");
        }
        const Fd directory = make_directories_in_root(root.get(), working_directory);
        if (digest_setup(setup, directory.get()) != request_.setup_digests.at(index)) {
            throw edf::located(setup.origin,
                               "a file of [setup] has changed since the job was submitted",
                               "submit the job again");
        }
        const Deadline deadline = Deadline::after(options_.import_timeout);
        for (const auto& command : setup.commands) {
            run_command(command, container, deadline);
        }
        return store_changes(container,
                             {.origin = "setup:" + (request_.job_directory /
                                                    std::filesystem::path(setup.origin.file))
                                                       .lexically_normal()
                                                       .string(),
                              .key = keys_.at(index)},
                             options_, {}, Homes::kept);
    }

    const SetupWanted& wanted_;
    const Request request_;
    const parallax::Options options_;
    const std::vector<std::string> keys_;
};

}  // namespace

SetupAnswer run_setup(const SetupWanted& wanted) {
    for (const int number : {SIGINT, SIGTERM, SIGHUP}) {
        std::signal(number, [](int) { parallax::interrupted = true; });
    }
    std::signal(SIGPIPE, SIG_IGN);
    try {
        SetupRun(wanted).run();
        return {};
    } catch (const SetupUnavailable& obstacle) {
        return {obstacle.what()};
    }
}

}  // namespace brolga::runtime
