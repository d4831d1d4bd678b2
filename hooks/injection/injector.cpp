#include "hooks/injection/injector.hpp"

#include <fmt/core.h>

#include <filesystem>

#include "base/error.hpp"
#include "base/text.hpp"
#include "hooks/binaries/machine.hpp"
#include "hooks/injection/compatibility.hpp"
#include "hooks/injection/registration.hpp"

namespace brolga::hooks {

namespace {

using Kind = Verdict::Kind;

std::string expand_origin(std::string entry, const std::string& file) {
    for (const std::string_view token : {"${ORIGIN}", "$ORIGIN"}) {
        if (entry.starts_with(token)) {
            entry.replace(0, token.size(), directory_of(file));
        }
    }
    entry = std::filesystem::path(entry + "/").lexically_normal().parent_path();
    return entry;
}

bool needs_origin(const Binary& file, RootFs& files) {
    const Elf& elf = *file.elf;
    return std::any_of(elf.run_path.begin(), elf.run_path.end(), [&](const std::string& entry) {
        const std::string directory = expand_origin(entry, file.path);
        return entry.starts_with('$') && !contains(files.system_directories(), directory) &&
               std::any_of(elf.needed.begin(), elf.needed.end(), [&](const std::string& name) {
                   return files.resolve(fmt::format("{}/{}", directory, name)).has_value();
               });
    });
}

}  // namespace

void Injector::announce(const HostLibrary& library, const std::string& feature,
                        const std::string& abi, const Replacement& replacement) {
    if (replacement.kind == Replacement::Kind::none) {
        if (const std::optional<Binary> own = image_->library(library.names[0])) {
            record({Kind::kept, feature, library.names, own->path, {}, replacement.why});
        }
        return;
    }
    const auto announced = std::make_shared<Announced>(
        Announced{library, feature, abi, replacement.kind == Replacement::Kind::hidden,
                  replacement.spared, replacement.why});
    std::erase_if(announced->library.names, [&](const std::string& name) {
        return !announced_.emplace(name, announced).second;
    });
}

void Injector::add_library(const std::string& name) {
    if (edits.libraries.contains(name)) {
        return;
    }
    const Announced& announced = *announced_.at(name);
    const HostLibrary& library = announced.library;
    Verdict verdict{Kind::hidden, announced.feature, library.names, library.file.path,
                    {},           announced.why};
    if (announced.hidden) {
        record(verdict);
    } else {
        verdict.covers =
            copies_to_cover(library, announced.feature, announced.abi, *image_, edits.warnings);
        std::erase_if(verdict.covers, [&](const std::string& copy) {
            const bool stays = contains(announced.spared, directory_of(copy));
            if (stays) {
                record(
                    {Kind::kept, announced.feature, {file_name_of(copy)}, copy, {}, announced.why});
            }
            return stays;
        });
        verdict.kind = Kind::injected;
        verdict.why = verdict.covers.empty() ? "the image has none" : "ABI check: " + announced.abi;
        inject(verdict, library.file);
    }
    follow({library.file, announced.feature, !verdict.covers.empty()});
}

void Injector::add_closure(const Binary& file, const std::string& feature) {
    follow({file, feature});
}

void Injector::follow(const User& user) {
    if (image_->libc() == ImageLibraries::Libc::none) {
        throw Error("the image has no C library, so nothing in it can load the host's " +
                        file_name_of(user.file.path),
                    "link the program dynamically, in an image with glibc");
    }
    if (!followed_.insert(user.file.path).second) {
        return;
    }
    // The C library comes first: if it is too old, that is the cause to report.
    for (const std::string& name : user.file.elf->needed) {
        if (is_libc_part(name) && !host_glibc_) {
            check_libc(user.file, name, *host_, *image_);
        }
    }
    for (const std::string& name : user.file.elf->needed) {
        if (announced_.contains(name)) {
            add_library(name);
        } else if (!is_libc_part(name) && !edits.libraries.contains(name)) {
            add_dependency(user, name);
        }
    }
}

std::optional<Injector::Found> Injector::find_on_host(const User& user, const std::string& name) {
    if (name.starts_with('/')) {
        const std::optional<Binary> file = host_->binary(name);
        return file ? std::optional(Found{*file, mount({file->path, name})}) : std::nullopt;
    }
    Names entries = user.file.elf->run_path;
    if (user.file.elf->run_path_is_inherited) {
        entries.insert(entries.end(), user.inherited_path.begin(), user.inherited_path.end());
    }
    for (const std::string& entry : entries) {
        const std::string directory = expand_origin(entry, user.file.path);
        const std::optional<Binary> file =
            directory.starts_with('/') ? host_->binary(fmt::format("{}/{}", directory, name))
                                       : std::nullopt;
        if (!file) {
            continue;
        }
        const std::string real = directory_of(file->path);
        if (contains(host_->system_directories(), real) || host_->resolve(directory) != real) {
            return Found{*file};
        }
        const std::string inside = expose_directory(directory);
        const bool is_relative = entry.starts_with('$');
        return Found{*file, !(is_relative && user.moved) &&
                                inside == expand_origin(entry, expose(user.file.path))};
    }
    // Beside its user, where a module file's LD_LIBRARY_PATH would lead, then the system's.
    std::optional<Binary> file = host_->binary(directory_of(user.file.path) + "/" + name);
    if (!file) {
        file = host_->system_library(name);
    }
    return file ? std::optional(Found{*file}) : std::nullopt;
}

void Injector::add_dependency(const User& user, const std::string& name) {
    const std::string who = file_name_of(user.file.path);
    const std::optional<Found> hosts = find_on_host(user, name);
    const std::optional<Binary> images = image_->library(name);
    if (!hosts) {
        // Such as the CUDA runtime, which a network plugin takes from the image.
        if (images) {
            record({Kind::kept, user.feature, {name}, images->path, {}, "the host has none"});
            return;
        }
        for (const std::string& copy : image_->copies(name_of(name).stem)) {
            if (const auto file = image_->files().binary(copy); file && file->elf->soname == name) {
                prefer_image({*file, {name}}, user.feature, "the host has none");
                return;
            }
        }
        throw Error(fmt::format("the host's {} needs {}, which neither the host nor the image has",
                                who, name),
                    "add it to the image, or tell the site's administrators");
    }
    Verdict verdict{Kind::injected, user.feature, {name}, hosts->file.path, {}, "needed by " + who};
    if (hosts->by_run_path && (images || name.starts_with('/'))) {
        verdict.kind = Kind::hidden;
        record(verdict);
    } else if (images) {
        const std::string missing = shortfall(*user.file.elf, name, *hosts->file.elf, *images->elf,
                                              image_->libc() == ImageLibraries::Libc::glibc);
        if (missing.empty()) {
            record({Kind::kept, user.feature, {name}, images->path, {}, "it suits " + who});
            return;
        }
        const std::optional<std::string> harm =
            name_of(hosts->file.path).version < name_of(images->path).version
                ? "the host's is older"
                : Gap(hosts->file, *images).find_need(*image_);
        if (harm) {
            throw Error(
                fmt::format("the host's {} needs {} from {}; the image's {} lacks it, but {}", who,
                            missing, name, images->path, *harm),
                fmt::format("build the image with the host's version of {}, or without it", name));
        }
        verdict.covers = {images->path};
        verdict.why = fmt::format("{} needs {}, which the image's lacks", who, missing);
        inject(verdict, hosts->file);
    } else {
        inject(verdict, hosts->file);
        edits.libraries.at(name).is_stopgap = true;
    }
    User next{hosts->file, user.feature, !verdict.covers.empty(), user.inherited_path};
    if (user.file.elf->run_path_is_inherited) {
        for (const std::string& entry : user.file.elf->run_path) {
            next.inherited_path.push_back(expand_origin(entry, user.file.path));
        }
    }
    follow(next);
}

void Injector::swap_glibc(const HostParts& host_parts, const std::string& feature) {
    if (image_->libc() != ImageLibraries::Libc::glibc) {
        return;
    }
    const std::string loader(machine::glibc_loader);
    const std::optional<Binary> libc = host_->system_library("libc.so.6");
    const std::optional<Binary> hosts_loader = host_->binary(loader);
    const std::string images = image_->glibc_release();
    if (!libc || !hosts_loader || compare_names(highest_glibc(libc->elf->versions), images) <= 0) {
        record({Kind::kept,
                feature,
                {"libc.so.6"},
                image_->libc_file().path,
                {},
                "it is no older than the host's"});
        return;
    }
    std::vector<HostLibrary> parts = host_parts.libraries;
    parts.push_back({*hosts_loader, {file_name_of(loader)}});
    for (const HostLibrary& part : parts) {
        const std::optional<Binary> copy = part.file.path == hosts_loader->path
                                               ? image_->files().binary(loader)
                                               : image_->library(part.names[0]);
        inject({Kind::injected, feature, part.names, part.file.path,
                copy ? Names{copy->path} : Names(), "the image has glibc " + images},
               part.file);
    }
    host_glibc_ = true;
}

void Injector::prefer_image(const HostLibrary& library, const std::string& feature,
                            const std::string& why, bool cover) {
    const Binary& file = library.file;
    for (const std::string& name : library.names) {
        edits.libraries[name] = {file.path, file.elf, needs_origin(file, image_->files())};
    }
    Names covers = cover ? find_copies(library, "major", *image_).alike : Names();
    std::erase_if(covers, [&](const std::string& copy) {
        return copy == file.path || !mount({image_->files().outside(file.path), copy});
    });
    record({Kind::kept, feature, library.names, file.path, covers, why});
}

void Injector::collect_companions(const Elf& user, Names& seen, Names& paths) {
    for (const std::string& name : user.needed) {
        if (contains(seen, name)) {
            continue;
        }
        seen.push_back(name);
        const auto announced = announced_.find(name);
        if (announced != announced_.end() && announced->second->hidden) {
            const Binary& file = announced->second->library.file;
            add_once(paths, expose(file.path));
            collect_companions(*file.elf, seen, paths);
        } else if (const auto other = edits.libraries.find(name); other != edits.libraries.end()) {
            collect_companions(*other->second.elf, seen, paths);
        }
    }
}

void Injector::add_companions() {
    for (const Verdict& verdict : edits.verdicts) {
        if (verdict.kind != Kind::injected) {
            continue;
        }
        Names seen;
        Names companions;
        collect_companions(*edits.libraries.at(verdict.names[0]).elf, seen, companions);
        for (const std::string& name : verdict.names) {
            edits.libraries.at(name).companions = companions;
        }
        for (Bind& bind : edits.mounts) {
            if (!companions.empty() && contains(verdict.covers, bind.target)) {
                bind.source = image_->files().outside(forwarder_path(verdict.names[0]));
            }
        }
    }
}

void Injector::inject(Verdict verdict, const Binary& file) {
    // Where the user has mounted a file over the image's, the loader must go on finding it there.
    std::string path;
    std::erase_if(verdict.covers, [&](const std::string& copy) {
        if (const Bind* bind = users_mount(copy); bind != nullptr && bind->target == copy) {
            path = copy;
            verdict.why = "the user's mount at " + copy + " is used instead";
        }
        return !mount({verdict.path, copy});
    });
    for (const std::string& name : verdict.names) {
        edits.libraries[name] = {path.empty() ? expose(verdict.path) : path, file.elf,
                                 path.empty() && needs_origin(file, *host_)};
    }
    std::erase_if(edits.verdicts, [&](const Verdict& each) {
        return each.kind == Kind::kept && contains(verdict.names, each.names[0]);
    });
    edits.verdicts.push_back(std::move(verdict));
}

void Injector::record(const Verdict& verdict) {
    if (std::none_of(edits.verdicts.begin(), edits.verdicts.end(), [&](const Verdict& each) {
            return each.path == verdict.path && each.kind == verdict.kind;
        })) {
        edits.verdicts.push_back(verdict);
    }
}

const Bind* Injector::users_mount(const std::string& path) const {
    const Bind* deepest = nullptr;
    for (const Bind& bind : container_->mounts) {
        if (is_within(path, bind.target) &&
            (deepest == nullptr || bind.target.size() >= deepest->target.size())) {
            deepest = &bind;
        }
    }
    return deepest;
}

bool Injector::mount(const Bind& bind) {
    // Nor may ours hide a mount of theirs that lies deeper.
    if (users_mount(bind.target) != nullptr ||
        std::any_of(container_->mounts.begin(), container_->mounts.end(),
                    [&](const Bind& each) { return is_within(each.target, bind.target); })) {
        return false;
    }
    if (std::none_of(edits.mounts.begin(), edits.mounts.end(),
                     [&](const Bind& each) { return each.target == bind.target; })) {
        edits.mounts.push_back(bind);
    }
    return true;
}

std::string Injector::expose(const std::string& host_path) {
    return fmt::format("{}/{}", expose_directory(directory_of(host_path)), file_name_of(host_path));
}

std::string Injector::expose_directory(const std::string& directory) {
    const auto [entry, is_new] = exposed_.try_emplace(directory, directory);
    if (!is_new) {
        return entry->second;
    }
    // One mount serves a whole directory. It keeps its path if it can, as run paths may name it.
    const Bind* users = users_mount(directory);
    if (users != nullptr && users->source == users->target) {
        return directory;
    }
    if (contains(host_->system_directories(), directory) ||
        !image_->files().list(directory).empty() || !mount({directory, directory})) {
        entry->second = fmt::format("{}/root{}", our_directory, directory);
        mount({directory, entry->second});
    }
    return entry->second;
}

}  // namespace brolga::hooks
