#include "hooks/injection/replacement.hpp"

#include <fmt/core.h>

#include "base/error.hpp"
#include "base/text.hpp"
#include "hooks/injection/compatibility.hpp"

namespace brolga::hooks {

namespace {

/// The image's copies of all of a feature's libraries, each with what the host's lacks of it.
std::vector<Gap> compare_copies(const HostParts& host_parts, const std::string& abi,
                                ImageLibraries& image, Names& copies) {
    std::vector<Gap> gaps;
    for (const HostLibrary& library : host_parts.libraries) {
        for (const std::string& copy : find_copies(library, abi, image).alike) {
            const bool is_new = !contains(copies, copy);
            add_once(copies, copy);
            const auto file = abi != "none" && is_new ? image.files().binary(copy) : std::nullopt;
            if (!file) {
                continue;
            }
            if (Gap gap(library.file, *file, host_parts.recipe.interface); !gap.empty()) {
                gaps.push_back(std::move(gap));
            }
        }
    }
    return gaps;
}

/// The others belong to an installation that finds them by its own run paths, such as a wheel.
bool is_loaders_choice(const Binary& copy, ImageLibraries& image) {
    const std::optional<Binary> chosen = image.library(copy.elf->soname);
    return chosen && chosen->path == copy.path;
}

}  // namespace

Gap::Gap(const Binary& hosts, const Binary& images, const Names& interface)
    : hosts_(hosts), images_(images) {
    for (const std::string& version : images.elf->versions) {
        if (!hosts.elf->defines_version(version)) {
            versions_.push_back(version);
        }
    }
    for (const std::string_view symbol : images.elf->exported_symbols()) {
        if (!hosts.elf->defines_symbol(symbol) &&
            (interface.empty() || matches_any(interface, symbol))) {
            symbols_.push_back(symbol);
        }
    }
    std::sort(symbols_.begin(), symbols_.end());
}

std::string Gap::describe() const {
    return fmt::format("the image's {} has {}, which the host's {} lacks", images_.path,
                       versions_.empty() ? symbols_.at(0) : versions_[0], hosts_.path);
}

std::optional<std::string> Gap::needed_by(const Elf& user) const {
    if (const auto needed = user.needed_versions.find(images_.elf->soname);
        needed != user.needed_versions.end()) {
        for (const std::string& version : needed->second) {
            if (contains(versions_, version)) {
                return version;
            }
        }
    }
    std::vector<std::string_view> used = user.needed_symbols();
    if (!user.interpreter.empty()) {
        // A program defines its own copies of the variables that it takes from libraries.
        const std::vector<std::string_view> copied = user.exported_symbols();
        used.insert(used.end(), copied.begin(), copied.end());
    }
    for (const std::string_view symbol : used) {
        if (std::binary_search(symbols_.begin(), symbols_.end(), symbol)) {
            return std::string(symbol);
        }
    }
    return std::nullopt;
}

std::optional<std::string> Gap::find_need(ImageLibraries& image) const {
    const std::string& soname = images_.elf->soname;
    for (const std::string& path :
         empty() ? Names() : image.users_of(soname.empty() ? file_name_of(images_.path) : soname)) {
        const std::optional<Binary> user = image.files().binary(path);
        if (const auto need = user ? needed_by(*user->elf) : std::nullopt) {
            return fmt::format("the image's {} needs {} from {}, which the host's {} lacks", path,
                               *need, file_name_of(images_.path), hosts_.path);
        }
    }
    return std::nullopt;
}

Replacement weigh_replacement(const Choice& choice, const HostParts& host_parts,
                              const std::string& abi, ImageLibraries& image) {
    Replacement replacement;
    std::vector<Gap> gaps = compare_copies(host_parts, abi, image, replacement.copies);
    const Names& signs = host_parts.recipe.image_suffices;
    const bool suffices = std::any_of(signs.begin(), signs.end(), [&](const std::string& sign) {
        return !image.files().glob(sign).empty();
    });
    // The libraries in one directory were built together, so they stay or go together.
    for (Gap& gap : gaps) {
        const bool is_shared = is_loaders_choice(gap.images(), image);
        if (signs.empty() ? !choice.needed : is_shared && !suffices) {
            replacement.gaps.push_back(std::move(gap));
            continue;
        }
        add_once(replacement.spared, directory_of(gap.images().path));
        if (replacement.why.empty()) {
            replacement.why = gap.describe();
        }
        if (is_shared) {
            replacement.kind = suffices ? Replacement::Kind::none : Replacement::Kind::hidden;
        }
    }
    std::erase_if(replacement.copies, [&](const std::string& copy) {
        return replacement.kind != Replacement::Kind::whole ||
               contains(replacement.spared, directory_of(copy));
    });
    return replacement;
}

std::vector<Bind> find_accessories(const HostParts& host_parts, const Replacement& replacement,
                                   RootFs& host, ImageLibraries& image) {
    Names directories;
    for (const std::string& copy : replacement.copies) {
        add_once(directories, directory_of(copy));
    }
    std::vector<Bind> binds;
    const auto cover = [&](const std::string& source, const std::string& path) {
        if (const auto target = image.files().resolve(path)) {
            binds.push_back({source, *target});
        }
    };
    for (const std::string& directory : directories) {
        const std::string hosts = directory_of(host_parts.libraries.at(0).file.path);
        for (const std::string& pattern : host_parts.recipe.plugins) {
            for (const std::string& modules : host.glob(pattern)) {
                cover(modules, is_within(modules, hosts) ? directory + modules.substr(hosts.size())
                                                         : modules);
            }
        }
        const std::string prefix = directory.substr(0, directory.rfind("/lib"));
        for (const std::string& name : host_parts.recipe.programs) {
            if (const auto program = find_host_program(name, host_parts.directories)) {
                cover(*program, fmt::format("{}/bin/{}", prefix, file_name_of(name)));
            }
        }
    }
    return binds;
}

void check_gaps(const Replacement& replacement, const std::string& feature, ImageLibraries& image) {
    for (const Gap& gap : replacement.gaps) {
        if (const auto need = gap.find_need(image)) {
            throw Error(*need, fmt::format("build the image with a version no newer than the "
                                           "host's, or set the annotation {0}.enabled = \"false\" "
                                           "to use its own; {0}.abi = \"none\" skips this check",
                                           feature));
        }
    }
}

}  // namespace brolga::hooks
