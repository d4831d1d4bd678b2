#include "hooks/plan.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>

#include "base/error.hpp"
#include "base/text.hpp"
#include "hooks/actions.hpp"
#include "hooks/hooks.hpp"
#include "hooks/injector.hpp"
#include "hooks/selection.hpp"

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
                for (const std::string& variant : choose_variants(*choice.feature)) {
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

    bool image_has(const std::string& sign) {
        if (const size_t equals = sign.find('='); equals != std::string::npos) {
            return matches(sign.substr(equals + 1),
                           value_or(request_.variables, sign.substr(0, equals)));
        }
        const Names copies = image_.copies(LibraryName::parse(sign).value_or(LibraryName()).stem);
        return std::any_of(copies.begin(), copies.end(), [&](const std::string& copy) {
            // A file that is named after the SONAME need not be read.
            if ((file_name_of(copy) + ".").starts_with(sign + ".")) {
                return true;
            }
            const std::optional<Binary> file = image_.tree().binary(copy);
            return file && file->elf->soname == sign;
        });
    }

    /// The variants that suit the image, the best first: the earlier a sign is in its list, the
    /// better, and those that name no signs come last.
    Names suited_variants(const Feature& feature) {
        image_.search_also(feature.recipe.image_search);
        std::multimap<size_t, std::string> ranked;
        for (const auto& [name, recipe] : feature.variants) {
            const Names& signs = recipe.image_has;
            const auto sign = std::find_if(signs.begin(), signs.end(),
                                           [&](const auto& each) { return image_has(each); });
            if (sign != signs.end() || signs.empty()) {
                ranked.emplace(signs.empty() ? SIZE_MAX : sign - signs.begin(), name);
            }
        }
        Names names;
        for (const auto& entry : ranked) {
            names.push_back(entry.second);
        }
        return names;
    }

    /// A feature that has no variants has the one with no name.
    Names choose_variants(const Feature& feature) {
        if (feature.variants.empty()) {
            return {""};
        }
        const Names offered = selector_.variants(feature);
        const std::string hint =
            fmt::format("this node has {}; choose with the annotation {}.variant",
                        joined(offered, ", "), feature.name);
        std::string asked = feature.option("variant", request_.annotations);
        asked = asked.empty() ? feature.option("type", request_.annotations) : asked;
        const Names suited = asked.empty() ? suited_variants(feature) : Names{asked};
        Names chosen;
        Names absent;
        for (const std::string& name : suited) {
            (contains(offered, name) ? chosen : absent).push_back(name);
        }
        if (suited.empty()) {
            throw Error("nothing in the image shows which variant suits it", hint);
        }
        if (chosen.empty()) {
            throw Error(asked.empty() ? "the image needs the variant " + joined(suited, " or ")
                                      : "this node has no variant " + quote(asked),
                        hint);
        }
        if (feature.all_variants && !absent.empty()) {
            injector_.plan.warnings.push_back(
                fmt::format("{}: the image's {} stays, as this node has none", feature.name,
                            joined(absent, " and ")));
        }
        chosen.resize(feature.all_variants ? chosen.size() : 1);
        return chosen;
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

/// Makes a new file in place of whatever is at `path`, so that a link there is not followed.
void replace_file(Tree& tree, const std::string& path, std::string_view contents) {
    const Fd directory = make_directories_in_root(tree.fd(), directory_of(path));
    const std::string name = file_name_of(path);
    unlinkat(directory.get(), name.c_str(), 0);
    const Fd file(
        openat(directory.get(), name.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644));
    if (!file) {
        throw SystemError("cannot write " + quote(path) + " in the container");
    }
    write_all(file.get(), contents, quote(path));
}

constexpr const char* cache_file = "/etc/ld.so.cache";
constexpr const char* configuration_file = "/etc/ld.so.conf.d/000-brolga.conf";

/// The notes from which `residue_in` works.
std::string note_path(std::string_view kind, std::string_view file) {
    return fmt::format("{}/{}-{}", our_directory, kind, file_name_of(file));
}

void replace_loader_file(Tree& tree, const std::string& path, std::string_view contents) {
    if (const auto original = tree.read(path)) {
        replace_file(tree, note_path("original", path), *original);
    }
    replace_file(tree, note_path("written", path), contents);
    replace_file(tree, path, contents);
}

void note_mount_points(const Plan& plan, Tree& tree) {
    std::string points;
    for (const Bind& bind : plan.mounts) {
        if (!is_within(bind.target, our_directory) && !tree.resolve(bind.target)) {
            const std::string parent = directory_of(bind.target);
            points += tree.resolve(parent).value_or(parent) + "/" + file_name_of(bind.target);
            points += '\0';
        }
    }
    if (!points.empty()) {
        replace_file(tree, note_path("new", "mount-points"), points);
    }
}

/// A cache that ldconfig has rebuilt lists our link before the image's own copy.
std::map<std::string, std::string> shadowed_libraries(const LoaderCache& cache) {
    std::map<std::string, std::string> own;
    for (const LoaderCache::Entry& entry : cache.entries()) {
        if (is_within(entry.path, our_directory)) {
            for (const std::string& path : cache.find(entry.name)) {
                if (!is_within(path, our_directory)) {
                    own.emplace(entry.name, path);
                }
            }
        }
    }
    return own;
}

}  // namespace

Residue residue_in(const std::string& root) {
    Tree tree(root);
    Residue residue{split(tree.read(note_path("new", "mount-points")).value_or(""), '\0')};
    residue.added.insert(residue.added.end(), {std::string(our_directory), configuration_file});
    for (const std::string& path : {std::string(cache_file), Image::musl_path_file()}) {
        const std::optional<std::string> written = tree.read(note_path("written", path));
        if (!written || written != tree.read(path)) {
            continue;
        }
        if (const auto original = tree.read(note_path("original", path))) {
            residue.restored[path] = *original;
        } else {
            residue.added.push_back(path);
        }
    }
    if (const auto own = shadowed_libraries(tree.cache()); !own.empty()) {
        residue.restored.emplace(cache_file, tree.cache().with(own));
    }
    return residue;
}

const Feature* Plan::acting(std::string_view action) const {
    const auto step = std::find_if(features.begin(), features.end(), [&](const Step& each) {
        return each.feature->action == action;
    });
    return step == features.end() ? nullptr : step->feature;
}

Plan make_plan(Catalogue& catalogue, const Request& request, Image& image) {
    return Planner(catalogue, request, image).plan();
}

std::string links_directory() {
    return fmt::format("{}/lib", our_directory);
}

void register_libraries(const Plan& plan, Image& image) {
    Tree& tree = image.tree();
    note_mount_points(plan, tree);
    if (plan.libraries.empty()) {
        return;
    }
    const std::string links = links_directory();
    const Fd directory = make_directories_in_root(tree.fd(), links);
    const std::string exposed_system = fmt::format("{}/root", our_directory);
    Tree host("/");
    std::map<std::string, std::string> entries;
    for (const auto& [name, path] : plan.libraries) {
        if (symlinkat(path.c_str(), directory.get(), name.c_str()) != 0 &&
            (unlinkat(directory.get(), name.c_str(), 0) != 0 ||
             symlinkat(path.c_str(), directory.get(), name.c_str()) != 0)) {
            throw SystemError(fmt::format("cannot make {}/{} in the container", links, name));
        }
        // $ORIGIN is where the loader found a library. It should lead to the rest of a library's
        // own installation, but not to everything in the host's system directories.
        const bool is_system =
            path.starts_with(exposed_system) &&
            contains(host.system_directories(), directory_of(path).substr(exposed_system.size()));
        entries[name] = is_system ? fmt::format("{}/{}", links, name) : path;
    }
    if (image.libc() == Image::Libc::musl) {
        replace_loader_file(tree, Image::musl_path_file(),
                            fmt::format("{}\n{}\n", links, joined(image.musl_directories(), "\n")));
        return;
    }
    replace_loader_file(tree, cache_file, tree.cache().with(entries));
    // So that the libraries outlast a later ldconfig, such as a package manager's.
    replace_file(tree, configuration_file, links + "\n");
}

}  // namespace brolga::hooks
