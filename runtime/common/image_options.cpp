#include "runtime/common/image_options.hpp"

#include <filesystem>

#include "base/error.hpp"
#include "base/text.hpp"
#include "edf/template.hpp"
#include "parallax/sarus/sarus_store.hpp"

namespace brolga::runtime {

namespace {

using parallax::StoreKind;

/// Nothing if a variable in it is unset or empty, or if the result is not an absolute path.
std::optional<std::string> expanded(const std::string& pattern, const Variables& variables) {
    for (const edf::Piece& piece : edf::parse_template(pattern)) {
        if (piece.form != edf::Piece::Form::text && !piece.has_fallback() &&
            value_or(variables, piece.text).empty()) {
            return std::nullopt;
        }
    }
    try {
        const std::string path = edf::expand(pattern, variables, variables);
        return path.starts_with('/') ? std::optional(path) : std::nullopt;
    } catch (const Error&) {
        return std::nullopt;
    }
}

}  // namespace

std::string store_directory(const std::string& path) {
    std::filesystem::path result;
    for (const auto& part : std::filesystem::absolute(path)) {
        if (!part.empty() && part != ".") {
            result /= part;
        }
    }
    return result;
}

Variables store_variables(const edf::Site& site, const Variables& variables) {
    std::vector<std::string> paths = site.images.user_stores;
    paths.insert(paths.end(), site.images.project_stores.begin(), site.images.project_stores.end());
    paths.insert(paths.end(), {"${EDF_IMAGESTORE}", "${EDF_IMAGESTORE_PATH}"});
    Variables used;
    for (const std::string& path : paths) {
        for (const edf::Piece& piece : edf::variables_in(edf::parse_template(path))) {
            auto found = variables.find(piece.text);
            if (found == variables.end()) {
                found = variables.find(store_variable_prefix + piece.text);
            }
            if (found != variables.end() && !edf::is_job_variable(piece.text)) {
                used[piece.text] = found->second;
            }
        }
    }
    return used;
}

parallax::Options image_options(const edf::Site& site, const Variables& given) {
    Variables variables = given;
    variables.merge(store_variables(site, given));
    parallax::Options options{.pull = parallax::parse_pull_policy(site.images.pull),
                              .variables = variables,
                              .insecure_registries = site.images.insecure_registries,
                              .import_timeout = site.timeouts.import,
                              .registry_timeout = site.timeouts.registry,
                              .stripe_count = site.images.stripe_count,
                              .stripe_size = site.images.stripe_size,
                              .podman = site.podman.path};
    options.admission = site.policy.require_verified_images ? parallax::Admission::verified
                        : site.policy.require_site_images   ? parallax::Admission::site_stores
                                                            : parallax::Admission::any;
    options.conversion.compressor = parallax::parse_compressor(site.images.compressor);
    const auto add = [&](const std::string& path, StoreKind kind) {
        std::string directory = store_directory(path);
        if (options.store_kinds.emplace(directory, kind).second) {
            options.stores.push_back(directory);
        }
        return directory;
    };
    for (const std::string& path : site.images.site_stores) {
        add(path, StoreKind::site);
    }
    for (const std::string& pattern : site.images.project_stores) {
        if (const auto path = expanded(pattern, variables)) {
            add(*path, StoreKind::project);
        }
    }
    const std::string chosen = value_or(variables, "EDF_IMAGESTORE");
    // A store of Sarus Suite's is only read, so imports go to the next.
    const auto add_own = [&](const std::string& path, StoreKind kind) {
        const std::string directory = add(path, kind);
        options.import_store = parallax::sarus::is_only_store(directory) ? "" : directory;
    };
    if (chosen.starts_with('/')) {
        add_own(chosen, StoreKind::chosen);
    } else if (!chosen.empty() && chosen != "void") {
        throw Error("EDF_IMAGESTORE is " + quote(chosen) + ", which is not an absolute path",
                    "set it to a directory that all nodes share, or to \"void\" for no store");
    }
    for (const std::string& pattern : site.images.user_stores) {
        if (const auto path = expanded(pattern, variables);
            path && chosen != "void" && options.import_store.empty()) {
            add_own(*path, StoreKind::personal);
        }
    }
    for (const std::string& path : split(value_or(variables, "EDF_IMAGESTORE_PATH"), ':')) {
        if (!path.starts_with('/')) {
            throw Error(
                "EDF_IMAGESTORE_PATH has " + quote(path) + ", which is not an absolute path",
                "list the directories of other people's stores, with colons between them");
        }
        add(path, StoreKind::added);
    }
    return options;
}

}  // namespace brolga::runtime
