#include "runtime/submit/submission.hpp"

#include <fmt/core.h>

#include <csignal>
#include <filesystem>

#include "base/error.hpp"
#include "base/log.hpp"
#include "base/text.hpp"
#include "join/protocol.hpp"
#include "parallax/pull/acquire.hpp"
#include "parallax/store/marks.hpp"
#include "parallax/upkeep/job_queue.hpp"
#include "runtime/common/image_options.hpp"
#include "runtime/common/pod_logs.hpp"
#include "runtime/common/setup_image.hpp"
#include "runtime/common/toml_text.hpp"
#include "runtime/submit/options.hpp"

namespace brolga::runtime {

namespace {

constexpr const char* expanded_variable = "SLURM_EDF_EXPANDED";

/// A failure then costs no allocation, and the nodes need no network.
void run_setup_here(const Request& request, const std::string& source, const edf::Site& site,
                    const parallax::Options& options) {
    const auto leave_to_job = [](const Error& error) {
        log::warn(fmt::format("{}; the job will run [setup] when it starts", error.what()));
    };
    // Ctrl-C reaches the commands too, and their end is then no crash.
    std::signal(SIGINT, [](int) { parallax::interrupted = true; });
    std::optional<parallax::AcquiredImage> base;
    try {
        base = parallax::acquire(source, request.digest, options);
    } catch (const Error& error) {
        parallax::throw_if_interrupted();
        // The image may be for another kind of processor than this host's.
        return leave_to_job(error);
    }
    try {
        parallax::pin(acquire_setup_image(request, base->image, site, options).image.digest,
                      options);
    } catch (const SetupUnavailable& error) {
        leave_to_job(error);
    }
}

void pin_image(Request& request, const Submission& submission, const edf::Site& site,
               const edf::Environment& with_site) {
    const auto source = edf::submitted_image(request.environment, site);
    if (!source) {
        return;
    }
    parallax::Options options = image_options(site, submission.context.variables);
    options.job_may_queue =
        !submission.context.variables.contains("SLURM_JOB_ID") || submission.is_job;
    // A job that srun makes has one step and is never requeued, so its start can end its pin.
    // So can the end of srun, which is our parent.
    request.pin =
        options.job_may_queue && !submission.is_job ? parallax::make_pin_token(getppid()) : "";
    if (submission.is_job) {
        request.pin = parallax::make_job_pin_token(getppid(), parallax::own_cluster());
    }
    options.pin_token = request.pin;
    if (!request.pull.empty()) {
        options.pull = parallax::parse_pull_policy(request.pull);
    }
    parallax::Pin pin;
    try {
        pin = parallax::pin(*source, options);
    } catch (const parallax::ImageNotFound& missing) {
        if (!submission.has_dependency) {
            throw;
        }
        log::warn(fmt::format("{}; the job it depends on may yet make it", missing.what()));
        return;
    }
    request.digest = pin.digest;
    if (pin.state == parallax::Pin::State::unreachable) {
        log::warn(
            fmt::format("cannot check the image {} from here, so the job will look it up "
                        "when it starts: {}",
                        quote(*source), pin.problem));
    } else if (pin.state == parallax::Pin::State::in_registry && site.images.import_at_submission) {
        const parallax::AcquiredImage acquired = parallax::acquire(*source, pin.digest, options);
        pin.config = acquired.image.config;
        // The nodes could not import it again.
        if (!options.import_store.empty()) {
            parallax::pin(acquired.image.digest, options);
        }
        request.pull = "never";
    }
    if (pin.config) {
        edf::check_image_variables(with_site, pin.config->env);
    } else {
        edf::log_warnings(edf::unconfirmed_variables(request.environment));
    }
    if (!request.environment.setup.empty() && pin.state != parallax::Pin::State::unreachable) {
        run_setup_here(request, *source, site, options);
    }
}

void check_request(Request& request, const Submission& submission, const edf::Site& site) {
    const edf::Environment with_site =
        edf::apply_site(request.environment, site, submission.context);
    edf::Findings findings =
        edf::inspect(with_site, site, edf::Place::submission, submission.has_dependency);
    // A step that only names a container adds to an environment that is not known here.
    if (with_site.image || request.name.empty()) {
        edf::log_warnings(findings.warnings);
    }
    if (!findings.errors.empty()) {
        throw ErrorList(std::move(findings.errors));
    }
    settle_setup(request);
    if (request.digest.empty()) {
        pin_image(request, submission, site, with_site);
    }
}

void check_pod(Request& request, const Submission& submission, const edf::Site& site) {
    for (pod::Member& member : request.pod->members) {
        Request own = request_for(member, request);
        check_request(own, submission, site);
        member.digest = own.digest;
        member.pin = own.pin;
        member.pull = own.pull;
    }
    request.pod->log_directory = pod_log_directory(submission.context.variables);
    // Otherwise a job's script and its steps would each start the sidecars, on the same ports.
    if (submission.is_job && request.name.empty()) {
        request.name = "pod";
    }
}

std::string save_path(const std::string& given, const edf::Context& context) {
    const auto path = (std::filesystem::path(context.directory) / given).lexically_normal();
    if (given.empty() || access(path.parent_path().c_str(), W_OK) != 0) {
        throw SystemError("--container-save: cannot write to " +
                          quote(path.parent_path().string()));
    }
    if (path.has_filename() && std::filesystem::is_directory(path)) {
        throw Error("--container-save: " + quote(path.string()) + " is a directory",
                    "name a file, or end the path with \"/\"");
    }
    return path;
}

/// So that the job's own sruns and commands find the same stores, whatever --export drops.
void pass_on_stores(const Variables& chosen_by, join::Changes& changes) {
    for (const auto& [name, value] : chosen_by) {
        changes.set[store_variable_prefix + name] = value;
    }
}

join::Changes on_the_host(const Submission& submission) {
    join::Changes changes{.unset = {join::named_variable, join::save_variable, expanded_variable}};
    try {
        if (submission.is_job) {
            const edf::Site site = edf::load_site(submission.site_directory);
            pass_on_stores(store_variables(site, submission.context.variables), changes);
        }
    } catch (const Error& error) {
        // A job on the host must not depend on the site's configuration.
        log::debug(error.what());
    }
    if (submission.options.empty()) {
        changes.unset.emplace_back(join::request_variable);
    } else {
        changes.set[join::request_variable] = join::host_request;
    }
    return changes;
}

}  // namespace

join::Changes submit(Submission submission) {
    const std::string inherited_text =
        value_or(submission.context.variables, join::request_variable, join::host_request);
    Request request;
    if (inherited_text != join::host_request && !named_edf(submission.options)) {
        request = decode_request(inherited_text);
    }
    if (submission.is_job) {
        // A new job never reuses the enclosing one's request, only its options.
        if (submission.options.empty() && !request.job_options.empty()) {
            submission.options = request.job_options;
            submission.context.directory = request.job_directory;
        }
        request = {};
    }
    if (submission.options.empty() || named_edf(submission.options) == join::host_request) {
        if (last_value(submission.options, {"container-image"})) {
            throw Error("--environment=none asks for the host, but --container-image for an image");
        }
        return on_the_host(submission);
    }

    const edf::Site site = edf::load_site(submission.site_directory);
    request = apply_options(std::move(request), submission.options, submission.context, site);
    refuse_orphan_options(request, submission.options);
    if (last_value(submission.options, {"container-image"}) && !named_edf(submission.options)) {
        warn_of_enroot_files(submission.context.variables);
    }
    // A new job has no containers yet, and its steps will share this one.
    if (submission.is_job && request.name_flag == NameFlag::create) {
        request.name_flag = NameFlag::automatic;
    }
    if (request.pod) {
        // Refuses one that is too large, before any of its images is pinned or imported.
        encode(request);
    }
    // A step that only adds to its job's environment hands on the job's options.
    if (submission.is_job || request.job_options.empty()) {
        request.job_options = submission.options;
        std::erase_if(request.job_options, [&](const std::string& option) {
            return !submission.is_job && Option(option).name == "container-save";
        });
        request.job_directory = submission.context.directory;
    }
    check_request(request, submission, site);
    if (request.pod) {
        check_pod(request, submission, site);
    }
    request.store_variables = store_variables(site, submission.context.variables);

    join::Changes changes{.set = {{join::request_variable, encode(request)},
                                  {expanded_variable, edf_text(edf::preview(request.environment))}},
                          .unset = {join::named_variable, join::save_variable}};
    pass_on_stores(request.store_variables, changes);
    if (!request.name.empty()) {
        changes.set[join::named_variable] = request.name;
    }
    if (const auto path = last_value(submission.options, {"container-save"})) {
        changes.set[join::save_variable] = save_path(*path, submission.context);
    }
    return changes;
}

}  // namespace brolga::runtime
