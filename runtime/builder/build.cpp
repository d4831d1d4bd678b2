#include "runtime/builder/build.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <filesystem>

#include "base/log.hpp"
#include "base/text.hpp"
#include "edf/edf.hpp"
#include "edf/template.hpp"
#include "edf/values.hpp"
#include "parallax/oci/manifest.hpp"
#include "parallax/pull/acquire.hpp"
#include "parallax/pull/pull.hpp"
#include "parallax/store/given_names.hpp"
#include "runtime/builder/containerfile.hpp"
#include "runtime/builder/instructions.hpp"
#include "runtime/builder/isolation.hpp"
#include "runtime/builder/storing.hpp"

namespace brolga::runtime {

namespace {

namespace fs = std::filesystem;
using Words = std::vector<std::string>;

constexpr size_t largest_containerfile = 1 << 20;

/// The values of an option, whether it is written "--name=value" or "--name value".
Words values_of(const Words& arguments, const std::string& option) {
    Words values;
    for (auto word = arguments.begin(); word != arguments.end(); ++word) {
        if (word->starts_with(option + "=")) {
            values.push_back(word->substr(option.size() + 1));
        } else if (*word == option && word + 1 != arguments.end()) {
            values.push_back(*++word);
        }
    }
    return values;
}

BuildParameters parameters_of(const Build& build) {
    BuildParameters parameters{
        .contexts = parse_variables(values_of(build.arguments, "--build-context")),
        .builds_unused_stages = std::count(build.arguments.begin(), build.arguments.end(),
                                           "--skip-unused-stages=false") > 0};
    for (const auto& [side, name] : Variables{{"BUILD", ""}, {"TARGET", build.result.platform}}) {
        const parallax::Platform platform = parallax::parse_platform(name);
        parameters.arguments.insert({{side + "PLATFORM", platform.str()},
                                     {side + "OS", platform.os},
                                     {side + "ARCH", platform.architecture},
                                     {side + "VARIANT", platform.variant}});
    }
    for (const std::string& argument : values_of(build.arguments, "--build-arg")) {
        const size_t equals = argument.find('=');
        if (equals != std::string::npos) {
            parameters.arguments[argument.substr(0, equals)] = argument.substr(equals + 1);
        } else if (build.result.variables.contains(argument)) {
            parameters.arguments[argument] = build.result.variables.at(argument);
        }
    }
    for (const std::string& target : values_of(build.arguments, "--target")) {
        parameters.target = target;
    }
    return parameters;
}

std::string locate_containerfile(const Build& build) {
    std::error_code ignored;
    if (!fs::is_directory(build.context, ignored)) {
        throw Error("the context " + quote(build.context) + " is not a directory",
                    "name the directory that holds the files to copy; clone or unpack it first");
    }
    const fs::path context = build.context;
    const std::vector<fs::path> candidates =
        build.file.empty() ? std::vector{context / "Containerfile", context / "Dockerfile"}
                           : std::vector{fs::path(build.file), context / build.file};
    for (const fs::path& candidate : candidates) {
        if (fs::exists(candidate, ignored)) {
            return candidate.lexically_normal();
        }
    }
    throw Error(build.file.empty() ? quote(build.context) + " has no Containerfile or Dockerfile"
                                   : "there is no file " + quote(build.file),
                "write one, or name it with --file");
}

/// As a job would find it, under the same rules of the site's.
Placeholder acquire_base(const ImageMention& mention, const edf::Origin& place, const Build& build,
                         const edf::Site& site) {
    parallax::Options options = build.bases;
    options.platform = mention.platform.empty() ? build.result.platform : mention.platform;
    const edf::Context context{options.variables, fs::canonical(build.context)};
    const std::string source = edf::resolve_image(
        {.image = {{edf::parse_image(edf::escape(mention.image), context), place}}}, site, {});
    parallax::AcquiredImage base = parallax::acquire(source, "", options);
    if (base.image.digest.empty()) {
        // A file can change or go, so the cache and the result rest on a copy in the store.
        const parallax::Pulled copy = parallax::pull(source, options);
        base = parallax::acquire(copy.digest, "", options);
        base.image.name = source;
    }
    std::string config = parallax::config_json_of(base.image, options);
    return {std::move(base), std::move(config), parallax::parse_platform(build.result.platform)};
}

/// A Containerfile as Podman is to read it.
struct Recipe {
    std::string file;
    /// It names placeholders where the file names images.
    std::string text;
    std::string original;
    std::vector<Placeholder> bases;
};

Recipe prepare_recipe(const Build& build, const edf::Site& site) {
    Recipe recipe{.file = locate_containerfile(build)};
    const std::string text = read_file(recipe.file, largest_containerfile);
    const std::vector<ImageMention> mentions = find_images(text, recipe.file, parameters_of(build));
    Words names;
    for (const ImageMention& mention : mentions) {
        const edf::Origin place{recipe.file, mention.line};
        try {
            Placeholder base = acquire_base(mention, place, build, site);
            const auto same =
                std::find_if(recipe.bases.begin(), recipe.bases.end(),
                             [&](const auto& each) { return each.layer == base.layer; });
            names.push_back(same != recipe.bases.end() ? same->name : base.name);
            if (same == recipe.bases.end()) {
                recipe.bases.push_back(std::move(base));
            }
        } catch (const ErrorList&) {
            throw;  // These have their place already.
        } catch (const Error& error) {
            throw Error(place.to_string() + ": " + error.what(), error.hint());
        }
    }
    recipe.text = replace_images(text, mentions, names);
    recipe.original = text;
    return recipe;
}

/// Podman looks at the file's name: ".in" asks for the C preprocessor, and a file beside it may
/// list what to ignore.
std::string write_containerfile(const Recipe& recipe, const std::string& scratch) {
    fs::create_directory(scratch + "/file");
    std::string copy = fs::path(scratch) / "file" / fs::path(recipe.file).filename();
    write_file(copy, recipe.text);
    for (const char* suffix : {".containerignore", ".dockerignore"}) {
        if (const auto ignored = read_file_if_exists(recipe.file + suffix, largest_containerfile)) {
            write_file(copy + suffix, *ignored);
        }
    }
    return copy;
}

/// An old Podman takes the lines of a here-document for instructions, and does not say so.
std::string hint_for_failure(const Recipe& recipe) {
    std::string hint = "its own message is above";
    for (const Instruction& instruction : split_instructions(recipe.original).list) {
        if (instruction.has_here_document) {
            return fmt::format(
                "{}; line {} has a here-document, which older releases of Podman cannot read: "
                "join its commands with &&, or COPY a file",
                hint, instruction.line);
        }
    }
    return hint;
}

/// Leaves the image's id in the file "id" of `scratch`.
void run_podman(const BuildPodman& podman, const Build& build, const Recipe& recipe,
                const edf::Site& site, const std::string& scratch) {
    log::PhaseTimer timer;
    Filesystems filesystems(site);
    filesystems.show_damage(true);
    for (const Placeholder& base : recipe.bases) {
        base.install(podman, filesystems, scratch);
    }
    timer.finished("mounting the bases");
    write_file(scratch + "/apt.conf", "APT::Sandbox::User \"root\";\n");
    // The host's network, as clusters seldom have slirp4netns or pasta. Docker's format, as the
    // OCI's has no SHELL.
    Words arguments{"build",
                    "--network=host",
                    "--uts=host",
                    "--format=docker",
                    "--isolation=rootless",
                    "--security-opt=seccomp=unconfined",
                    fmt::format("--volume={}/apt.conf:{}:ro", scratch, apt_settings_path)};
    if (!build.result.platform.empty()) {
        arguments.push_back("--platform=" + parallax::parse_platform(build.result.platform).str());
    }
    arguments.insert(arguments.end(), build.arguments.begin(), build.arguments.end());
    arguments.insert(arguments.end(),
                     {"--pull=never", "--file=" + write_containerfile(recipe, scratch),
                      "--iidfile=" + scratch + "/id", "--", build.context});
    if (const int status = podman.show(arguments); status != 0) {
        throw Error(
            fmt::format("Podman could not build {} (status {})", quote(recipe.file), status),
            hint_for_failure(recipe));
    }
    timer.finished("building");
}

std::optional<std::string> build_in(Workspace& workspace, const Build& build, const Recipe& recipe,
                                    const edf::Site& site) {
    const Ids user{geteuid(), getegid()};
    const auto podman = [&] { return BuildPodman(site, workspace, build.result.variables, user); };
    workspace.begin([&] { podman().remove_containers(); });
    const auto succeeds = [&](const std::function<void(const BuildPodman&)>& work) {
        const auto renew = [&] {
            for (const Placeholder& base : recipe.bases) {
                base.stored.renew();
            }
        };
        return run_isolated([&] { work(podman()); }, renew);
    };
    const std::string& scratch = workspace.scratch();
    const time_t started = time(nullptr);
    if (!succeeds(
            [&](const auto& builder) { run_podman(builder, build, recipe, site, scratch); })) {
        return std::nullopt;
    }
    workspace.podman_has_succeeded();

    log::PhaseTimer timer;
    const BuiltImage image = read_built_image(
        workspace, std::string(trim(read_file(scratch + "/id", 1024))), recipe.bases, started);
    ImageStorer storer(image, workspace, build.result);
    const size_t first = storer.stored_layers();
    const std::string exported = scratch + "/image";
    if (first < image.layers.size() &&
        !succeeds([&](const auto& builder) { export_layers(builder, image, first, exported); })) {
        return std::nullopt;
    }
    timer.finished("exporting the new layers");
    std::string digest =
        storer.store(exported, "build:" + fs::canonical(build.context).string(), build.names);
    timer.finished("storing");
    return digest;
}

}  // namespace

std::optional<std::string> build_image(const Build& build, const edf::Site& site) {
    // Whatever can fail at once should not wait for the end of a long build.
    std::for_each(build.names.begin(), build.names.end(), parallax::checked_given_name);
    if (build.result.import_store.empty()) {
        throw Error("there is no store to put the image in",
                    "give --store DIR, or set EDF_IMAGESTORE to a directory");
    }
    parallax::Store::create(build.result.import_store, build.result);
    Workspace workspace(build.storage, build.result.variables);
    std::optional<std::string> digest;
    try {
        const Recipe recipe = prepare_recipe(build, site);
        log::info("building in " + workspace.path() +
                  (build.clean ? "" : ", where layers are cached until --clean"));
        digest = build_in(workspace, build, recipe, site);
    } catch (const Error&) {
        if (build.clean && !parallax::interrupted) {
            workspace.remove();
        }
        throw;
    }
    if (build.clean) {
        workspace.remove();
    }
    return digest;
}

}  // namespace brolga::runtime
