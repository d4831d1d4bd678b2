#include "hooks/binaries/image_libraries.hpp"

#include <fcntl.h>
#include <fmt/core.h>

#include <filesystem>

#include "base/text.hpp"
#include "hooks/binaries/machine.hpp"

namespace brolga::hooks {

namespace {

/// Where software is installed outside the loader's cache. Each has a lib or lib64.
const Names usual_prefixes{
    "/usr/local",    "/usr/local/cuda*", "/usr/local/*mpi*", "/usr/local/ucx*", "/opt/*",
    "/opt/*/envs/*", "/opt/hpcx/*",      "/opt/amazon/*",    "/opt/views/*",    "/root/*conda*",
};

/// Below a prefix's lib: the libraries that pip's wheels bring.
const Names wheel_directories{"*.libs", "nvidia/*/lib", "torch/lib"};

/// Most of an image's files, none of which the loader loads.
const Names data_directories{"include", "share", "__pycache__", ".git"};
const Names data_extensions{".py", ".pyc", ".pyi", ".h", ".hpp", ".json", ".txt", ".gz", ".js"};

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

std::string version_in(const std::string& path) {
    const std::string name = file_name_of(path);
    const size_t suffix = name.rfind(".so.");
    return suffix == std::string::npos ? "" : name.substr(suffix + 4);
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

ImageLibraries::ImageLibraries(const std::string& root, const Variables& variables) : files_(root) {
    take_variables(variables);
}

ImageLibraries::ImageLibraries(ImageLibraries&& earlier, const Variables& variables)
    : files_(std::move(earlier.files_)), users_(std::move(earlier.users_)) {
    take_variables(variables);
}

void ImageLibraries::take_variables(const Variables& variables) {
    library_path_ = absolute_paths(value_or(variables, "LD_LIBRARY_PATH"));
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

std::string ImageLibraries::musl_path_file() {
    return fmt::format("/etc/ld-musl-{}.path", machine::name);
}

std::string ImageLibraries::glibc_release() const {
    // Not every release adds a symbol version, but up to 2.33 the file is named after it.
    const std::string name = file_name_of(libc_.path);
    return matches("libc-2.*.so", name) ? name.substr(5, name.size() - 8)
                                        : highest_glibc(libc_.elf->versions);
}

void ImageLibraries::find_libc() {
    if (auto glibc = files_.system_library("libc.so.6"); glibc && !glibc->elf->versions.empty()) {
        libc_kind_ = Libc::glibc;
        libc_ = std::move(*glibc);
    } else if (auto musl = files_.binary(fmt::format("/lib/ld-musl-{}.so.1", machine::name))) {
        libc_kind_ = Libc::musl;
        libc_ = std::move(*musl);
        std::string list = files_.read(musl_path_file()).value_or("/lib:/usr/local/lib:/usr/lib");
        std::replace(list.begin(), list.end(), '\n', ':');
        musl_directories_ = split(list, ':');
        std::erase_if(musl_directories_,
                      [](const std::string& path) { return is_within(path, our_directory); });
    }
}

std::optional<Binary> ImageLibraries::library(const std::string& name) {
    for (const Names* directories : {&library_path_, &musl_directories_}) {
        for (const std::string& directory : *directories) {
            if (auto found = files_.binary(fmt::format("{}/{}", directory, name))) {
                return found;
            }
        }
    }
    return libc_kind_ == Libc::musl ? std::nullopt : files_.system_library(name);
}

void ImageLibraries::search_also(const Names& patterns) {
    pending_.insert(pending_.end(), patterns.begin(), patterns.end());
}

void ImageLibraries::find_users() {
    namespace fs = std::filesystem;
    users_.emplace();
    const std::string root = files_.outside("");
    std::error_code failure;
    for (fs::recursive_directory_iterator entry(
             root + "/", fs::directory_options::skip_permission_denied, failure);
         entry != fs::end(entry); entry.increment(failure)) {
        const fs::path& path = entry->path();
        const std::string name = path.filename();
        if (entry->is_symlink() || contains(data_extensions, path.extension())) {
            continue;
        }
        if (entry->is_directory() && contains(data_directories, name)) {
            entry.disable_recursion_pending();
        } else if (entry->is_regular_file() &&
                   (name.find(".so") != std::string::npos ||
                    (entry->status().permissions() & fs::perms::owner_exec) != fs::perms::none)) {
            const Fd file(open(path.c_str(), O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC));
            const ElfPtr elf = Elf::map(file.get());
            for (const std::string& library : elf ? elf->needed : Names()) {
                (*users_)[library].push_back(path.string().substr(root.size()));
            }
        }
    }
}

Names ImageLibraries::users_of(const std::string& soname) {
    if (!users_) {
        find_users();
    }
    Names users = users_.value()[soname];
    std::erase_if(users, [&](const std::string& user) {
        return std::any_of(replaced_.begin(), replaced_.end(),
                           [&](const std::string& path) { return is_within(user, path); });
    });
    std::sort(users.begin(), users.end());
    return users;
}

void ImageLibraries::index_pending() {
    // The cache, if there is one, already lists the system's directories, which are the largest.
    if (indexed_.empty()) {
        indexed_.emplace(our_directory);
        search_also(musl_directories_);
        if (files_.cache().entries().empty()) {
            search_also(files_.system_directories());
        } else {
            indexed_.insert(files_.system_directories().begin(), files_.system_directories().end());
        }
    }
    while (!pending_.empty()) {
        for (const std::string& pattern : std::exchange(pending_, {})) {
            for (const std::string& directory : files_.glob(pattern)) {
                index_directory(directory);
            }
        }
    }
}

void ImageLibraries::index_directory(const std::string& directory) {
    const std::optional<std::string> real = files_.resolve(directory);
    if (!real || !indexed_.insert(*real).second) {
        return;
    }
    for (const std::string& file : files_.list(*real)) {
        if (const auto name = LibraryName::parse(file)) {
            by_stem_.emplace(name->stem, fmt::format("{}/{}", *real, file));
        } else if (file.starts_with("python3")) {
            for (const std::string& wheels : wheel_directories) {
                pending_.push_back(fmt::format("{}/{}/*-packages/{}", *real, file, wheels));
            }
        }
    }
}

Names ImageLibraries::copies(const std::string& stem) {
    index_pending();
    Names paths;
    const std::string start = stem + ".so";
    for (const LoaderCache::Entry& entry : files_.cache().entries()) {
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
        if (const auto real = files_.resolve(path); real && !is_within(*real, our_directory)) {
            add_once(real_paths, *real);
        }
    }
    return real_paths;
}

}  // namespace brolga::hooks
