#include "hooks/plan.hpp"

#include <fmt/core.h>

#include "base/error.hpp"
#include "base/text.hpp"
#include "hooks/actions.hpp"
#include "hooks/compatibility.hpp"
#include "hooks/injector.hpp"
#include "hooks/selection.hpp"
#include "hooks/variants.hpp"

namespace brolga::hooks {

namespace {

/// A mount inside one of the host's directories has nothing to add, and may have no mount point.
std::vector<Bind> outermost(const std::vector<Bind>& mounts) {
    std::vector<Bind> kept;
    for (const Bind& bind : mounts) {
        if (std::none_of(mounts.begin(), mounts.end(), [&](const Bind& other) {
                return &other != &bind && is_within(bind.target, other.target);
            })) {
            kept.push_back(bind);
        }
    }
    return kept;
}

class Planner {
public:
    Planner(Catalogue& catalogue, const Request& request, Tree& host, Image& image)
        : catalogue_(catalogue),
          request_(request),
          image_(image),
          host_(host),
          selector_(catalogue, host_, request.annotations),
          injector_(host_, image, request) {}

    Plan plan() {
        Plan& plan = injector_.plan;
        const std::vector<Choice> choices = selector_.select(request_.variables, request_.devices);
        plan.warnings = selector_.warnings();
        std::vector<Part> parts;
        for (const Choice& choice : choices) {
            attempt(choice, [&] {
                for (const std::string& variant : variants_for(*choice.feature)) {
                    parts.push_back(prepare(choice, variant));
                }
            });
        }
        // glibc goes first, as it decides what can be loaded.
        std::stable_partition(parts.begin(), parts.end(), [](const Part& part) {
            return part.choice.feature->action == "glibc";
        });
        // Only now is it known which of the image's files will still be there to need anything.
        std::erase_if(parts, [&](const Part& part) {
            return !attempt(part.choice, [&] { announce(part); });
        });
        for (const Part& part : parts) {
            attempt(part.choice, [&] { add(part); });
        }
        add_joint_variables();
        injector_.add_companions();
        plan.mounts = outermost(plan.mounts);
        if (std::any_of(choices.begin(), choices.end(), std::mem_fn(&Choice::has_gpus))) {
            if (const auto warning =
                    slow_network_warning(catalogue_, selector_, request_, image_, plan)) {
                plan.warnings.push_back(*warning);
            }
        }
        return std::move(plan);
    }

private:
    struct Part {
        Choice choice;
        std::string variant;
        std::string abi;
        Offer offer;
        Replacement replacement;
        /// The host's modules and programs, over those that came with the image's copies.
        std::vector<Bind> accessories;
    };

    /// Runs `work`, and undoes it if it fails. Gives the cause of that.
    template <typename Work>
    std::optional<Error> undo_on_failure(const Work& work) {
        Injector before = injector_;
        try {
            work();
            return std::nullopt;
        } catch (const Error& error) {
            injector_ = std::move(before);
            return error;
        }
    }

    template <typename Work>
    bool attempt(const Choice& choice, const Work& work) {
        const std::optional<Error> error = undo_on_failure(work);
        const std::string& name = choice.feature->name;
        // Without glibc, an image has no program that could use a GPU.
        if (error &&
            (choice.demanded || (choice.has_gpus && image_.libc() == Image::Libc::glibc))) {
            throw Error(fmt::format("{}: {}", name, error->what()), error->hint());
        }
        if (error) {
            injector_.plan.warnings.push_back(
                fmt::format("{} is left out: {}; {}", name, error->what(), error->hint()));
        }
        return !error;
    }

    template <typename Work>
    bool optionally(const std::string& feature, const std::string& path, const Work& work) {
        const std::optional<Error> error = undo_on_failure(work);
        if (error) {
            injector_.plan.verdicts.push_back(
                {Verdict::Kind::skipped, feature, {file_name_of(path)}, path, {}, error->what()});
        }
        return !error;
    }

    Part prepare(const Choice& choice, const std::string& variant) {
        const Feature& feature = *choice.feature;
        Part part{choice, variant, feature.option("abi", request_.annotations)};
        if (!contains(Names{"none", "major", "full", "strict"}, part.abi)) {
            throw Error("there is no ABI check called " + quote(part.abi),
                        "write major, full, strict or none");
        }
        const bool through_cdi = has_cdi_device(feature, request_.devices);
        const CdiOffer cdi = find_cdi(feature);
        const Sources sources{selector_.netstack(feature), through_cdi ? cdi.directories : Names()};
        Offer& offer = part.offer = find_offer(host_, feature, variant, sources, true);
        offer.through_cdi = through_cdi;
        image_.search_also(offer.recipe.image_search);
        if (!through_cdi && !offer.lack.empty()) {
            throw Error(offer.lack, "\"brolga hooks\" lists what a node offers");
        }
        if (!through_cdi && !cdi.fault.empty()) {
            injector_.plan.warnings.push_back(
                fmt::format("{}: {}; the driver is used without it", feature.name, cdi.fault));
        }
        if (feature.action == "cuda") {
            fit_cuda_driver(injector_, host_, image_, choice, request_, offer);
        } else if (through_cdi) {
            offer = {.recipe = {.env = offer.recipe.env, .force_env = offer.recipe.force_env},
                     .through_cdi = true};
        }
        if (feature.action != "glibc") {
            part.replacement = weigh_replacement(choice, offer, part.abi, image_);
            part.accessories = find_accessories(offer, part.replacement, host_, image_);
        }
        for (const std::string& copy : part.replacement.copies) {
            image_.will_replace(copy);
        }
        for (const Bind& bind : part.accessories) {
            image_.will_replace(bind.target);
        }
        return part;
    }

    void announce(const Part& part) {
        const Feature& feature = *part.choice.feature;
        const Replacement& replacement = part.replacement;
        if (feature.action == "glibc") {
            return;
        }
        check_gaps(replacement, feature.name, image_);
        for (const HostLibrary& library : part.offer.libraries) {
            injector_.announce(library, feature.name, part.abi, replacement);
        }
        if (!replacement.spared.empty() && part.offer.recipe.image_suffices.empty() &&
            feature.switched(request_.annotations) != Switch::unset) {
            injector_.plan.warnings.push_back(
                fmt::format("{}: the image's own programs do without it, as {}", feature.name,
                            replacement.why));
        }
    }

    /// A feature that has no variants has the one with no name.
    Names variants_for(const Feature& feature) {
        if (feature.variants.empty()) {
            return {""};
        }
        return choose_variants(feature, selector_.variants(feature), request_, image_,
                               injector_.plan.warnings);
    }

    void add(const Part& part) {
        const Feature& feature = *part.choice.feature;
        const Recipe& recipe = part.offer.recipe;
        std::vector<Plan::Step>& steps = injector_.plan.features;
        if (steps.empty() || steps.back().feature != &feature) {
            steps.push_back({&feature, part.variant,
                             part.choice.reason + (part.offer.through_cdi ? "; through CDI" : "")});
        } else {
            steps.back().variant += ", " + part.variant;
        }
        if (feature.action == "glibc") {
            injector_.swap_glibc(part.offer, feature.name);
        } else if (part.replacement.kind != Replacement::Kind::none) {
            add_libraries(part.offer, feature.name);
        }
        if (part.replacement.kind == Replacement::Kind::whole) {
            add_files(part);
        }
        for (const std::string& device : part.offer.devices) {
            if (!device.starts_with("/sys/")) {
                add_once(injector_.plan.devices, device);
            }
        }
        add_image_links(recipe, feature.name);
        for (const auto& [name, value] : recipe.force_env) {
            set_variable(name, value, true);
        }
        Variables defaults = recipe.env;
        if (feature.action == "pytorch") {
            defaults.merge(pytorch_variables(request_.variables, ephemeral_ports()));
        } else if (feature.action == "mps") {
            // The job's own values would lead to another daemon.
            injector_.plan.variables.merge(mps_variables(request_.state_directory));
            injector_.plan.variables[mps_gpus_variable] =
                gpus_for_mps(host_, catalogue_, request_.variables);
        }
        for (const auto& [name, value] : defaults) {
            set_variable(name, value, false);
        }
    }

    void add_libraries(const Offer& offer, const std::string& feature) {
        for (const HostLibrary& library : offer.libraries) {
            const auto add_it = [&] {
                for (const std::string& name : library.names) {
                    injector_.add_library(name);
                }
            };
            if (library.required) {
                add_it();
            } else {
                optionally(feature, library.file.path, add_it);
            }
        }
    }

    void add_image_links(const Recipe& recipe, const std::string& feature) {
        for (const std::string& name : recipe.image_links) {
            const Names copies = image_.copies(name_of(name).stem);
            const auto file = copies.empty() || image_.library(name)
                                  ? std::nullopt
                                  : image_.tree().binary(copies[0]);
            if (file) {
                injector_.prefer_image({*file, {name}}, feature,
                                       "the host's libraries open this name");
            }
        }
    }

    void add_files(const Part& part) {
        const Offer& offer = part.offer;
        const std::string& feature = part.choice.feature->name;
        for (const std::string& pattern : offer.recipe.plugins) {
            for (const std::string& directory : host_.glob(pattern)) {
                injector_.mount({directory, directory});
                for (const std::string& path : host_.glob(directory + "/*.so*")) {
                    if (const auto file = host_.binary(path)) {
                        optionally(feature, path, [&] { injector_.add_closure(*file, feature); });
                    }
                }
            }
        }
        for (const std::string& name : offer.recipe.programs) {
            const std::optional<std::string> path = find_host_program(name, offer.directories);
            const std::optional<Binary> file = path ? host_.binary(*path) : std::nullopt;
            if (file && image_.libc() == Image::Libc::glibc &&
                optionally(feature, *path, [&] { injector_.add_closure(*file, feature); })) {
                injector_.mount({file->path, "/usr/bin/" + file_name_of(name)});
            }
        }
        for (const std::vector<Bind>* mounts : {&part.accessories, &offer.mounts}) {
            for (const Bind& bind : *mounts) {
                injector_.mount(bind);
            }
        }
    }

    /// These come after all others, and so yield to them.
    void add_joint_variables() {
        for (const Plan::Step& step : injector_.plan.features) {
            for (const auto& [other, variables] : step.feature->env_with) {
                for (const auto& [name, value] :
                     injector_.plan.has(other) ? variables : Variables()) {
                    set_variable(name, value, false);
                }
            }
        }
    }

    void set_variable(const std::string& name, const std::string& value, bool force) {
        const bool is_set = request_.variables.contains(name);
        if (!contains(request_.user_variables, name) && (is_set ? force : !value.empty())) {
            injector_.plan.variables.emplace(name, value);
        }
    }

    Catalogue& catalogue_;
    const Request& request_;
    Image& image_;
    Tree& host_;
    Selector selector_;
    Injector injector_;
};

}  // namespace

const Feature* Plan::acting(std::string_view action) const {
    const auto step = std::find_if(features.begin(), features.end(), [&](const Step& each) {
        return each.feature->action == action;
    });
    return step == features.end() ? nullptr : step->feature;
}

bool Plan::has(std::string_view feature) const {
    return std::any_of(features.begin(), features.end(),
                       [&](const Step& each) { return each.feature->name == feature; });
}

Plan make_plan(Catalogue& catalogue, const Request& request, Tree& host, Image& image) {
    return Planner(catalogue, request, host, image).plan();
}

}  // namespace brolga::hooks
