#include "hooks/injection/registration.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>

#include "base/error.hpp"
#include "base/text.hpp"
#include "hooks/binaries/forwarder.hpp"
#include "hooks/injection/edits.hpp"

namespace brolga::hooks {

namespace {

/// Makes a new file in place of whatever is at `path`, so that a link there is not followed.
void replace_file(RootFs& files, const std::string& path, std::string_view contents) {
    const Fd directory = make_directories_in_root(files.fd(), directory_of(path));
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
constexpr const char* configuration_file = "/etc/ld.so.conf";
/// A link for each name, and what ldconfig is shown for it.
const std::string links_directory = fmt::format("{}/lib", our_directory);
const std::string ldconfig_directory = fmt::format("{}/ldconfig", our_directory);
const std::string stopgaps_directory = fmt::format("{}/stopgaps", our_directory);

void replace_link(const Fd& directory, const std::string& name, const std::string& target) {
    unlinkat(directory.get(), name.c_str(), 0);
    if (symlinkat(target.c_str(), directory.get(), name.c_str()) != 0) {
        throw SystemError(fmt::format("cannot make a link for {} in the container", name));
    }
}

/// Such as libcuda.so, which is what "-lcuda" looks for.
bool is_linker_name(const std::string& name, const std::string& soname) {
    return name.ends_with(".so") && soname.starts_with(name + ".");
}

/// ldconfig lists a link only under its library's SONAME, or under the part of that up to ".so".
bool link_will_do(const std::string& name, const Loadable& library) {
    const std::string& soname = library.elf->soname;
    return !library.needs_origin && library.companions.empty() &&
           (soname.empty() || name == soname || is_linker_name(name, soname));
}

/// So that the libraries outlast an ldconfig, such as NVIDIA's hook and package managers run. A
/// file in ld.so.conf.d might not be read, or not first.
void configure_ldconfig(RootFs& files) {
    // It reads the system's directories after all others, unless they are named.
    const std::string last = fmt::format("{}/last.conf", our_directory);
    replace_file(
        files, last,
        fmt::format("{}\n{}\n", joined(files.system_directories(), "\n"), stopgaps_directory));
    const std::string own =
        files.read(configuration_file).value_or("include /etc/ld.so.conf.d/*.conf\n");
    replace_file(files, configuration_file,
                 fmt::format("{}\n{}{}include {}\n", ldconfig_directory, own,
                             own.empty() || own.ends_with('\n') ? "" : "\n", last));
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

std::string forwarder_path(const std::string& name) {
    return fmt::format("{}/{}", ldconfig_directory, name);
}

void register_libraries(const ContainerEdits& edits, ImageLibraries& image) {
    RootFs& files = image.files();
    if (edits.libraries.empty()) {
        return;
    }
    const Fd links = make_directories_in_root(files.fd(), links_directory);
    const Fd for_ldconfig = make_directories_in_root(files.fd(), ldconfig_directory);
    const Fd stopgaps = make_directories_in_root(files.fd(), stopgaps_directory);
    const std::string exposed_system = fmt::format("{}/root", our_directory);
    RootFs host("/");
    std::map<std::string, std::string> entries;
    for (const auto& [name, library] : edits.libraries) {
        replace_link(links, name, library.path);
        // $ORIGIN is where the loader found a library. It should lead to the rest of a library's
        // own installation, but not to everything in the host's system directories.
        const bool is_system = library.path.starts_with(exposed_system) &&
                               contains(host.system_directories(),
                                        directory_of(library.path).substr(exposed_system.size()));
        const std::string path =
            is_system ? fmt::format("{}/{}", links_directory, name) : library.path;
        if (link_will_do(name, library)) {
            replace_link(library.is_stopgap ? stopgaps : for_ldconfig, name, library.path);
        } else {
            Names paths = library.companions;
            paths.push_back(path);
            replace_file(files, forwarder_path(name), make_forwarder(name, paths, *library.elf));
        }
        if (is_linker_name(name, library.elf->soname)) {
            // This leaves alone any file of the image's.
            const Fd system =
                open_in_root(files.fd(), directory_of(image.libc_file().path), O_PATH);
            std::ignore = symlinkat(library.path.c_str(), system.get(), name.c_str());
        }
        entries[name] = library.companions.empty() ? path : forwarder_path(name);
    }
    if (image.libc() == ImageLibraries::Libc::musl) {
        replace_file(
            files, ImageLibraries::musl_path_file(),
            fmt::format("{}\n{}\n", links_directory, joined(image.musl_directories(), "\n")));
        return;
    }
    replace_file(files, cache_file, files.cache().with(entries));
    configure_ldconfig(files);
}

Residue residue_in(const std::string& root) {
    RootFs files(root);
    Residue residue{.added = {std::string(our_directory)}};
    const auto is_ours = [](const std::string& line) {
        return line.find(our_directory) != std::string::npos;
    };
    for (const std::string& path :
         {std::string(configuration_file), ImageLibraries::musl_path_file()}) {
        if (Names lines = split(files.read(path).value_or(""), '\n', true);
            std::erase_if(lines, is_ours) > 0) {
            residue.restored[path] = joined(lines, "\n");
        }
    }
    if (const auto own = shadowed_libraries(files.cache()); !own.empty()) {
        residue.restored.emplace(cache_file, files.cache().with(own));
    }
    return residue;
}

}  // namespace brolga::hooks
