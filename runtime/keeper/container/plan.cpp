#include "runtime/keeper/container/plan.hpp"

#include "edf/annotations.hpp"
#include "parallax/common/user_cache.hpp"
#include "runtime/common/account.hpp"
#include "runtime/common/container.hpp"
#include "runtime/common/image_options.hpp"
#include "runtime/common/setup_image.hpp"

namespace brolga::runtime {

namespace {

/// The job's variables, and those about the user that --export may have dropped.
Variables user_variables(const join::Step& step) {
    Variables variables = step.variables;
    if (!variables.contains("HOME") || !variables.contains("USER")) {
        const Account account = own_account();
        variables.insert({{"HOME", account.home}, {"USER", account.name}});
    }
    return variables;
}

edf::Environment with_site(const edf::Environment& requested, const join::Step& step,
                           const edf::Site& site) {
    return edf::apply_site(requested, site, {user_variables(step), step.directory});
}

edf::Environment resolve_and_check(edf::Environment environment, const join::Step& step,
                                   const edf::Site& site, const Variables& image) {
    edf::Environment resolved = edf::resolve(std::move(environment), step.variables, image);
    edf::check(resolved, site, edf::Place::node);
    return resolved;
}

parallax::Options step_options(const Request& request, const join::Step& step,
                               const edf::Site& site, bool outlasts_step) {
    Variables variables = user_variables(step);
    for (const auto& [name, value] : request.store_variables) {
        variables[name] = value;
    }
    parallax::Options options = image_options(site, variables);
    options.pin_token = request.pin;
    // Slurm's special steps have the highest numbers, and last as long as their job.
    const bool is_whole_job = outlasts_step || step.step >= join::interactive_step;
    options.launch = {value_or(step.variables, "SLURM_CLUSTER_NAME"), step.job,
                      is_whole_job ? std::nullopt : std::optional(step.step)};
    options.job_may_run_again = step.step == join::batch_step;
    if (!request.pull.empty()) {
        options.pull = parallax::parse_pull_policy(request.pull);
    }
    return options;
}

parallax::AcquiredImage find_image(const Request& request, const join::Step& step,
                                   const edf::Site& site, const parallax::Options& options,
                                   const BeforeWork& before_work) {
    const std::string source = edf::resolve_image(request.environment, site, step.variables);
    auto image = parallax::acquire(source, request.digest, options,
                                   [&] { before_work("importing the image"); });
    if (request.environment.setup.empty()) {
        return image;
    }
    return acquire_setup_image(request, image.image, site, options,
                               [&] { before_work("running the commands of [setup]"); });
}

}  // namespace

Plan make_plan(const Request& request, const join::Step& step, const edf::Site& site,
               const BeforeWork& before_work, bool outlasts_step) {
    Plan plan{.request = request};
    // First, as a refusal should not cost an import.
    edf::Environment environment = with_site(plan.request.environment, step, site);
    if (plan.request.environment.image) {
        const parallax::Options options = step_options(plan.request, step, site, outlasts_step);
        plan.acquired = find_image(plan.request, step, site, options, before_work);
        plan.cache = parallax::user_cache_directory(options.import_store);
    }
    plan.environment =
        resolve_and_check(std::move(environment), step, site, plan.image().config.env);
    if (edf::is_switched_off(plan.environment, edf::remember_annotation)) {
        plan.cache.clear();
    }
    if (request.remap_root && plan.environment.image) {
        use_roots_home(plan.environment);
    }
    return plan;
}

edf::Environment resolve_environment(const edf::Environment& requested, const join::Step& step,
                                     const edf::Site& site, const Variables& image) {
    return resolve_and_check(with_site(requested, step, site), step, site, image);
}

void use_roots_home(edf::Environment& resolved) {
    resolved.env.emplace("HOME", edf::Setting<std::string>{roots_home});
}

}  // namespace brolga::runtime
