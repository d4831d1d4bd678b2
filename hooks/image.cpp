#include "hooks/image.hpp"

#include <fmt/core.h>

#include "base/text.hpp"
#include "hooks/machine.hpp"

namespace brolga::hooks {

namespace {

/// Where software is installed outside the loader's cache. Each has a lib or lib64.
const Names usual_prefixes{
    "/usr/local",    "/usr/local/cuda*", "/usr/local/*mpi*", "/usr/local/ucx*", "/opt/*",
    "/opt/*/envs/*", "/opt/hpcx/*",      "/opt/amazon/*",    "/opt/views/*",    "/root/*conda*",
};

/// Below a prefix's lib: the libraries that pip's wheels bring.
const Names wheel_directories{"*.libs", "nvidia/*/lib", "torch/lib"};

Names absolute_paths(std::string_view list) {
    Names paths = split(list, ':');
    std::erase_if(paths, [](const std::string& path) { return !path.starts_with('/'); });
    return paths;
}

}  // namespace

std::optional<LibraryName> LibraryName::parse(std::string_view file_name) {
    const size_t suffix = file_name.rfind(".so");
    if (suffix == std::string_view::npos || suffix == 0) {
        return std::nullopt;
    }
    const std::string_view numbers = file_name.substr(suffix + 3);
    if (!numbers.empty() && !numbers.starts_with('.')) {
        return std::nullopt;
    }
    std::string_view stem = file_name.substr(0, suffix);
    constexpr size_t hash_length = 8;
    const size_t dash = stem.rfind('-');
    if (dash != std::string_view::npos && stem.size() - dash - 1 == hash_length &&
        parse_number<uint32_t>(stem.substr(dash + 1), 16)) {
        stem = stem.substr(0, dash);
    }
    LibraryName name{std::string(stem)};
    for (const std::string& part : split(numbers, '.')) {
        const auto number = parse_number<unsigned long>(part);
        if (!number) {
            return std::nullopt;
        }
        name.version.push_back(*number);
    }
    return name;
}

std::string highest_glibc(const Names& versions) {
    std::string highest;
    for (const std::string& version : versions) {
        if (version.starts_with("GLIBC_2") && compare_names(version.substr(6), highest) > 0) {
            highest = version.substr(6);
        }
    }
    return highest;
}

Image::Image(const std::string& root, const Variables& variables)
    : tree_(root), library_path_(absolute_paths(value_or(variables, "LD_LIBRARY_PATH"))) {
    find_libc();
    pending_ = library_path_;
    Names prefixes = usual_prefixes;
    for (const std::string& directory : absolute_paths(value_or(variables, "PATH"))) {
        if (const std::string prefix = directory_of(directory); prefix != "/" && prefix != "/usr") {
            add_once(prefixes, prefix);
        }
    }
    for (const char* name : {"CONDA_PREFIX", "VIRTUAL_ENV"}) {
        for (const std::string& prefix : absolute_paths(value_or(variables, name))) {
            add_once(prefixes, prefix);
        }
    }
    for (const std::string& prefix : prefixes) {
        pending_.push_back(prefix + "/lib");
        pending_.push_back(prefix + "/lib64");
    }
}

std::string Image::musl_path_file() {
    return fmt::format("/etc/ld-musl-{}.path", machine::name);
}

std::string Image::glibc_release() const {
    // Not every release adds a symbol version, but up to 2.33 the file is named after it.
    const std::string name = file_name_of(libc_.path);
    return matches("libc-2.*.so", name) ? name.substr(5, name.size() - 8)
                                        : highest_glibc(libc_.elf->versions);
}

void Image::find_libc() {
    if (auto glibc = tree_.system_library("libc.so.6"); glibc && !glibc->elf->versions.empty()) {
        libc_kind_ = Libc::glibc;
        libc_ = std::move(*glibc);
    } else if (auto musl = tree_.binary(fmt::format("/lib/ld-musl-{}.so.1", machine::name))) {
        libc_kind_ = Libc::musl;
        libc_ = std::move(*musl);
        std::string list = tree_.read(musl_path_file()).value_or("/lib:/usr/local/lib:/usr/lib");
        std::replace(list.begin(), list.end(), '\n', ':');
        musl_directories_ = split(list, ':');
        std::erase_if(musl_directories_,
                      [](const std::string& path) { return is_within(path, our_directory); });
    }
}

std::optional<Binary> Image::library(const std::string& name) {
    for (const Names* directories : {&library_path_, &musl_directories_}) {
        for (const std::string& directory : *directories) {
            if (auto found = tree_.binary(fmt::format("{}/{}", directory, name))) {
                return found;
            }
        }
    }
    return libc_kind_ == Libc::musl ? std::nullopt : tree_.system_library(name);
}

void Image::search_also(const Names& patterns) {
    pending_.insert(pending_.end(), patterns.begin(), patterns.end());
}

void Image::index_pending() {
    // The cache, if there is one, already lists the system's directories, which are the largest.
    if (indexed_.empty()) {
        indexed_.emplace(our_directory);
        search_also(musl_directories_);
        if (tree_.cache().entries().empty()) {
            search_also(tree_.system_directories());
        } else {
            indexed_.insert(tree_.system_directories().begin(), tree_.system_directories().end());
        }
    }
    while (!pending_.empty()) {
        for (const std::string& pattern : std::exchange(pending_, {})) {
            for (const std::string& directory : tree_.glob(pattern)) {
                index_directory(directory);
            }
        }
    }
}

void Image::index_directory(const std::string& directory) {
    const std::optional<std::string> real = tree_.resolve(directory);
    if (!real || !indexed_.insert(*real).second) {
        return;
    }
    for (const std::string& file : tree_.list(*real)) {
        if (const auto name = LibraryName::parse(file)) {
            by_stem_.emplace(name->stem, fmt::format("{}/{}", *real, file));
        } else if (file.starts_with("python3")) {
            for (const std::string& wheels : wheel_directories) {
                pending_.push_back(fmt::format("{}/{}/*-packages/{}", *real, file, wheels));
            }
        }
    }
}

Names Image::copies(const std::string& stem) {
    index_pending();
    Names paths;
    const std::string start = stem + ".so";
    for (const LoaderCache::Entry& entry : tree_.cache().entries()) {
        if (entry.flags == machine::cache_flags && entry.name.starts_with(start)) {
            paths.emplace_back(entry.path);
        }
    }
    const auto [first, last] = by_stem_.equal_range(stem);
    for (auto entry = first; entry != last; ++entry) {
        paths.push_back(entry->second);
    }
    Names real_paths;
    for (const std::string& path : paths) {
        if (const auto real = tree_.resolve(path); real && !is_within(*real, our_directory)) {
            add_once(real_paths, *real);
        }
    }
    return real_paths;
}

}  // namespace brolga::hooks
