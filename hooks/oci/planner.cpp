#include "hooks/oci/planner.hpp"

#include <fmt/core.h>

#include "base/error.hpp"
#include "base/text.hpp"
#include "hooks/actions/actions.hpp"
#include "hooks/injection/compatibility.hpp"
#include "hooks/injection/injector.hpp"
#include "hooks/injection/variants.hpp"
#include "hooks/selection/selector.hpp"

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
    Planner(Catalogue& catalogue, const ContainerConfig& container, RootFs& host,
            ImageLibraries& image)
        : catalogue_(catalogue),
          container_(container),
          image_(image),
          host_(host),
          selector_(catalogue, host_, container.annotations),
          injector_(host_, image, container) {}

    ContainerEdits plan() {
        ContainerEdits& edits = injector_.edits;
        const std::vector<Choice> choices =
            selector_.select(container_.variables, container_.devices);
        edits.warnings = selector_.warnings();
        std::vector<Prepared> parts;
        for (const Choice& choice : choices) {
            attempt(choice, [&] {
                for (const std::string& variant : variants_for(*choice.feature)) {
                    parts.push_back(prepare(choice, variant));
                }
            });
        }
        // glibc goes first, as it decides what can be loaded.
        std::stable_partition(parts.begin(), parts.end(), [](const Prepared& part) {
            return part.choice.feature->action == "glibc";
        });
        // Only now is it known which of the image's files will still be there to need anything.
        std::erase_if(parts, [&](const Prepared& part) {
            return !attempt(part.choice, [&] { announce(part); });
        });
        for (const Prepared& part : parts) {
            attempt(part.choice, [&] { add(part); });
        }
        add_joint_variables();
        injector_.add_companions();
        edits.mounts = outermost(edits.mounts);
        if (std::any_of(choices.begin(), choices.end(), std::mem_fn(&Choice::has_gpus))) {
            if (const auto warning =
                    slow_network_warning(catalogue_, selector_, container_, image_, edits)) {
                edits.warnings.push_back(*warning);
            }
        }
        return std::move(edits);
    }

private:
    struct Prepared {
        Choice choice;
        std::string variant;
        std::string abi;
        HostParts host_parts;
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
        if (error && (choice.demanded ||
                      (choice.has_gpus && image_.libc() == ImageLibraries::Libc::glibc))) {
            throw Error(fmt::format("{}: {}", name, error->what()), error->hint());
        }
        if (error) {
            injector_.edits.warnings.push_back(
                fmt::format("{} is left out: {}; {}", name, error->what(), error->hint()));
        }
        return !error;
    }

    template <typename Work>
    bool optionally(const std::string& feature, const std::string& path, const Work& work) {
        const std::optional<Error> error = undo_on_failure(work);
        if (error) {
            injector_.edits.verdicts.push_back(
                {Verdict::Kind::skipped, feature, {file_name_of(path)}, path, {}, error->what()});
        }
        return !error;
    }

    Prepared prepare(const Choice& choice, const std::string& variant) {
        const Feature& feature = *choice.feature;
        Prepared part{choice, variant, feature.option("abi", container_.annotations)};
        if (!contains(Names{"none", "major", "full", "strict"}, part.abi)) {
            throw Error("there is no ABI check called " + quote(part.abi),
                        "write major, full, strict or none");
        }
        const bool through_cdi = has_cdi_device(feature, container_.devices);
        const CdiStatus cdi = find_cdi(feature);
        const Sources sources{selector_.netstack(feature), through_cdi ? cdi.directories : Names()};
        HostParts& host_parts = part.host_parts =
            find_host_parts(host_, feature, variant, sources, true);
        host_parts.through_cdi = through_cdi;
        image_.search_also(host_parts.recipe.image_search);
        if (!through_cdi && !host_parts.lack.empty()) {
            throw Error(host_parts.lack, "\"brolga hooks\" lists what a node offers");
        }
        if (!through_cdi && !cdi.fault.empty()) {
            injector_.edits.warnings.push_back(
                fmt::format("{}: {}; the driver is used without it", feature.name, cdi.fault));
        }
        if (feature.action == "cuda") {
            fit_cuda_driver(injector_, host_, image_, choice, container_, host_parts);
        } else if (through_cdi) {
            host_parts = {
                .recipe = {.env = host_parts.recipe.env, .force_env = host_parts.recipe.force_env},
                .through_cdi = true};
        }
        if (feature.action != "glibc") {
            part.replacement = weigh_replacement(choice, host_parts, part.abi, image_);
            part.accessories = find_accessories(host_parts, part.replacement, host_, image_);
        }
        for (const std::string& copy : part.replacement.copies) {
            image_.will_replace(copy);
        }
        for (const Bind& bind : part.accessories) {
            image_.will_replace(bind.target);
        }
        return part;
    }

    void announce(const Prepared& part) {
        const Feature& feature = *part.choice.feature;
        const Replacement& replacement = part.replacement;
        if (feature.action == "glibc") {
            return;
        }
        check_gaps(replacement, feature.name, image_);
        for (const HostLibrary& library : part.host_parts.libraries) {
            injector_.announce(library, feature.name, part.abi, replacement);
        }
        if (!replacement.spared.empty() && part.host_parts.recipe.image_suffices.empty() &&
            feature.switched(container_.annotations) != Switch::unset) {
            injector_.edits.warnings.push_back(
                fmt::format("{}: the image's own programs do without it, as {}", feature.name,
                            replacement.why));
        }
    }

    /// A feature that has no variants has the one with no name.
    Names variants_for(const Feature& feature) {
        if (feature.variants.empty()) {
            return {""};
        }
        return choose_variants(feature, selector_.variants(feature), container_, image_,
                               injector_.edits.warnings);
    }

    void add(const Prepared& part) {
        const Feature& feature = *part.choice.feature;
        const Recipe& recipe = part.host_parts.recipe;
        std::vector<ContainerEdits::Enabled>& steps = injector_.edits.features;
        if (steps.empty() || steps.back().feature != &feature) {
            steps.push_back(
                {&feature, part.variant,
                 part.choice.reason + (part.host_parts.through_cdi ? "; through CDI" : "")});
        } else {
            steps.back().variant += ", " + part.variant;
        }
        if (feature.action == "glibc") {
            injector_.swap_glibc(part.host_parts, feature.name);
        } else if (part.replacement.kind != Replacement::Kind::none) {
            add_libraries(part.host_parts, feature.name);
        }
        if (part.replacement.kind == Replacement::Kind::whole) {
            add_files(part);
        }
        for (const std::string& device : part.host_parts.devices) {
            if (!device.starts_with("/sys/")) {
                add_once(injector_.edits.devices, device);
            }
        }
        add_image_links(recipe, feature.name);
        for (const auto& [name, value] : recipe.force_env) {
            set_variable(name, value, true);
        }
        Variables defaults = recipe.env;
        if (feature.action == "pytorch" && !container_.is_joined_by_tasks) {
            defaults.merge(pytorch_variables(container_.variables, ephemeral_ports()));
        } else if (feature.action == "mps") {
            // The job's own values would lead to another daemon.
            injector_.edits.variables.merge(mps_variables(container_.state_directory));
            injector_.edits.variables[mps_gpus_variable] =
                gpus_for_mps(host_, catalogue_, container_.variables);
        }
        for (const auto& [name, value] : defaults) {
            set_variable(name, value, false);
        }
    }

    void add_libraries(const HostParts& host_parts, const std::string& feature) {
        for (const HostLibrary& library : host_parts.libraries) {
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
                                  : image_.files().binary(copies[0]);
            if (file) {
                injector_.prefer_image({*file, {name}}, feature,
                                       "the host's libraries open this name");
            }
        }
    }

    void add_files(const Prepared& part) {
        const HostParts& host_parts = part.host_parts;
        const std::string& feature = part.choice.feature->name;
        for (const std::string& pattern : host_parts.recipe.plugins) {
            for (const std::string& directory : host_.glob(pattern)) {
                injector_.mount({directory, directory});
                for (const std::string& path : host_.glob(directory + "/*.so*")) {
                    if (const auto file = host_.binary(path)) {
                        optionally(feature, path, [&] { injector_.add_closure(*file, feature); });
                    }
                }
            }
        }
        for (const std::string& name : host_parts.recipe.programs) {
            const std::optional<std::string> path = find_host_program(name, host_parts.directories);
            const std::optional<Binary> file = path ? host_.binary(*path) : std::nullopt;
            if (file && image_.libc() == ImageLibraries::Libc::glibc &&
                optionally(feature, *path, [&] { injector_.add_closure(*file, feature); })) {
                injector_.mount({file->path, "/usr/bin/" + file_name_of(name)});
            }
        }
        for (const std::vector<Bind>* mounts : {&part.accessories, &host_parts.mounts}) {
            for (const Bind& bind : *mounts) {
                injector_.mount(bind);
            }
        }
    }

    /// These come after all others, and so yield to them.
    void add_joint_variables() {
        for (const ContainerEdits::Enabled& step : injector_.edits.features) {
            for (const auto& [other, variables] : step.feature->env_with) {
                for (const auto& [name, value] :
                     injector_.edits.has(other) ? variables : Variables()) {
                    set_variable(name, value, false);
                }
            }
        }
    }

    void set_variable(const std::string& name, const std::string& value, bool force) {
        const bool is_set = container_.variables.contains(name);
        if (!contains(container_.user_variables, name) && (is_set ? force : !value.empty())) {
            injector_.edits.variables.emplace(name, value);
        }
    }

    Catalogue& catalogue_;
    const ContainerConfig& container_;
    ImageLibraries& image_;
    RootFs& host_;
    Selector selector_;
    Injector injector_;
};

}  // namespace

ContainerEdits plan_edits(Catalogue& catalogue, const ContainerConfig& container, RootFs& host,
                          ImageLibraries& image) {
    return Planner(catalogue, container, host, image).plan();
}

}  // namespace brolga::hooks
