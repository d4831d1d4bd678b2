#include "runtime/common/setup_image.hpp"

#include <fmt/core.h>
#include <sys/prctl.h>

#include <csignal>

#include "base/layout.hpp"
#include "base/process.hpp"
#include "edf/setup.hpp"
#include "join/ending.hpp"
#include "join/save_target.hpp"
#include "parallax/common/sha256.hpp"
#include "parallax/derive/derive.hpp"
#include "runtime/common/setup_files.hpp"

namespace brolga::runtime {

namespace {

/// A file has no digest, and reading all of it at every start would cost too much.
std::string identity_of(const parallax::Image& base) {
    struct stat file {};
    if (base.digest.empty() && stat(base.path.c_str(), &file) != 0) {
        throw SystemError("cannot examine " + quote(base.path));
    }
    return base.digest.empty() ? base.path + " " + join::file_version(file) : base.digest;
}

void run_helper(const SetupWanted& wanted) {
    join::SocketPair sockets = join::make_socket_pair();
    Process helper = spawn({.argv = {installed_path(join::helper_program), "setup"},
                            .fds = {{2, 2}, {join::question_fd, sockets.theirs.get()}},
                            .directory = "/",
                            // Not SIGKILL, so that it gives up its lease at once.
                            .prepare = [] { prctl(PR_SET_PDEATHSIG, SIGTERM); }});
    sockets.theirs.reset();
    wire::send(sockets.ours.get(), join::encode(wanted));
    while (!wait_readable({sockets.ours.get()}, Deadline::after(std::chrono::milliseconds(200)))) {
        if (parallax::interrupted) {
            helper.signal(SIGTERM);
        }
    }
    const auto message = wire::receive(sockets.ours.get(), Deadline::never());
    if (!message) {
        throw join::unexpected_end("the process that runs [setup]", helper);
    }
    helper.wait(Deadline::never());
    if (const auto answer = join::decode<SetupAnswer>(message->words); !answer.obstacle.empty()) {
        throw SetupUnavailable("[setup] cannot run on this host: " + answer.obstacle);
    }
}

}  // namespace

void settle_setup(Request& request) {
    const edf::Environment& environment = request.environment;
    if (!environment.image && !environment.setup.empty()) {
        throw edf::located(environment.setup[0].origin, "[setup] needs an image",
                           "name one with image, or through base_environment");
    }
    if (request.setup_digests.empty()) {
        edf::Faults faults;
        for (const edf::Setup& setup : environment.setup) {
            edf::inspect_setup(setup, faults);
        }
        faults.raise();
        for (const edf::Setup& setup : environment.setup) {
            request.setup_digests.push_back(digest_setup(setup));
        }
    }
}

std::vector<std::string> setup_keys(const Request& request, const parallax::Image& base) {
    std::vector<std::string> keys;
    std::string below = identity_of(base);
    for (const std::string& digest : request.setup_digests) {
        below = parallax::sha256_digest(fmt::format("setup {} on {}", digest, below));
        keys.push_back(below.substr(below.find(':') + 1));
    }
    return keys;
}

parallax::AcquiredImage acquire_setup_image(const Request& request, const parallax::Image& base,
                                            const edf::Site& site, const parallax::Options& options,
                                            const std::function<void()>& before_work) {
    const edf::Origin& origin = request.environment.setup.back().origin;
    const std::string key = setup_keys(request, base).back();
    auto result = parallax::find_derived(key, options);
    if (!result) {
        if (options.import_store.empty()) {
            throw edf::located(origin, "[setup] needs a store for its result",
                               "set EDF_IMAGESTORE to a directory that all nodes share");
        }
        if (before_work) {
            before_work();
        }
        run_helper({encode(request), base, site.directory, options.variables});
        result = parallax::find_derived(key, options);
    }
    if (!result) {
        throw edf::located(origin, "the result of [setup] was removed as soon as it had been made",
                           "try again");
    }
    if (!base.digest.empty()) {
        result->image.name = base.name;
    }
    return std::move(*result);
}

}  // namespace brolga::runtime
