#include "hooks/plan.hpp"

#include <fmt/core.h>

#include "base/error.hpp"
#include "base/text.hpp"
#include "hooks/actions.hpp"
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
    Planner(Catalogue& catalogue, const Request& request, Image& image)
        : request_(request),
          image_(image),
          selector_(catalogue, host_, request.annotations),
          injector_(host_, image, request) {}

    Plan plan() {
        std::vector<Part> parts;
        for (const Choice& choice : selector_.select(request_.variables)) {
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
        for (const Part& part : parts) {
            attempt(part.choice, [&] { add(part); });
        }
        injector_.plan.mounts = outermost(injector_.plan.mounts);
        return std::move(injector_.plan);
    }

private:
    struct Part {
        Choice choice;
        std::string variant;
        Offer offer;
        bool through_cdi = false;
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
    void attempt(const Choice& choice, const Work& work) {
        const std::optional<Error> error = undo_on_failure(work);
        const std::string& name = choice.feature->name;
        if (error && choice.demanded) {
            throw Error(fmt::format("{}: {}", name, error->what()), error->hint());
        }
        if (error) {
            injector_.plan.warnings.push_back(
                fmt::format("{} is left out: {}; {}", name, error->what(), error->hint()));
        }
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
        Part part{choice, variant};
        part.offer = find_offer(host_, feature, part.variant, selector_.netstack(feature), true);
        image_.search_also(part.offer.recipe.image_search);
        const std::string kind = feature.cdi.substr(0, feature.cdi.find('=') + 1);
        part.through_cdi =
            !kind.empty() && std::any_of(request_.devices.begin(), request_.devices.end(),
                                         [&](const auto& name) { return name.starts_with(kind); });
        if (part.through_cdi) {
            return part;
        }
        if (!part.offer.lack.empty()) {
            throw Error(part.offer.lack, "\"brolga hooks\" lists what a node offers");
        }
        if (const CdiOffer cdi = find_cdi(host_, feature); !cdi.fault.empty()) {
            injector_.plan.warnings.push_back(
                fmt::format("{}: {}; the driver is used without it", feature.name, cdi.fault));
        }
        const std::string abi = feature.option("abi", request_.annotations);
        if (!contains(Names{"none", "major", "full", "strict"}, abi)) {
            throw Error("there is no ABI check called " + quote(abi),
                        "write major, full, strict or none");
        }
        if (feature.action == "cuda") {
            use_cuda_compat(injector_, image_, part.offer, feature, request_.annotations);
        }
        for (const HostLibrary& library : part.offer.libraries) {
            if (feature.action != "glibc") {
                injector_.announce(library, feature.name, abi);
            }
        }
        return part;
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
                             part.choice.reason + (part.through_cdi ? "; through CDI" : "")});
        } else {
            steps.back().variant += ", " + part.variant;
        }
        if (feature.action == "glibc") {
            injector_.swap_glibc(part.offer, feature.name);
        } else if (!part.through_cdi) {
            add_libraries(part.offer, feature.name);
            add_files(part.offer, feature.name);
        }
        for (const auto& [name, value] : recipe.force_env) {
            set_variable(name, value, true);
        }
        Variables defaults = recipe.env;
        if (feature.action == "pytorch") {
            defaults.merge(pytorch_variables(request_.variables, ephemeral_ports()));
        } else if (feature.action == "mps") {
            defaults.merge(mps_variables(request_.state_directory));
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

    void add_files(const Offer& offer, const std::string& feature) {
        for (const std::string& device : offer.devices) {
            if (!device.starts_with("/sys/")) {
                add_once(injector_.plan.devices, device);
            }
        }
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
        for (const std::string& entry : offer.recipe.mounts) {
            const Names sides = split(entry, ':');
            for (const std::string& source : host_.glob(sides[0])) {
                injector_.mount({source, sides.size() > 1 ? sides[1] : source});
            }
        }
    }

    void set_variable(const std::string& name, const std::string& value, bool force) {
        const bool is_set = request_.variables.contains(name);
        if (!contains(request_.user_variables, name) && (is_set ? force : !value.empty())) {
            injector_.plan.variables.emplace(name, value);
        }
    }

    const Request& request_;
    Image& image_;
    Tree host_{"/"};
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

Plan make_plan(Catalogue& catalogue, const Request& request, Image& image) {
    return Planner(catalogue, request, image).plan();
}

}  // namespace brolga::hooks
