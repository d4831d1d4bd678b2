#pragma once

#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "base/variables.hpp"
#include "hooks/binaries/root_fs.hpp"

namespace brolga::hooks {

/// Everything that the hooks add to a container's root lies under this directory.
inline constexpr std::string_view our_directory = "/.brolga-host";

/// A library's file name taken apart: libfabric-1a2b3c4d.so.1.17.0 is "libfabric" and {1, 17, 0}.
/// The hash is what pip's wheels add to the libraries that they bundle.
struct LibraryName {
    std::string stem;
    std::vector<unsigned long> version;

    static std::optional<LibraryName> parse(std::string_view file_name);
    /// A missing number counts as 0.
    unsigned long number(size_t index) const { return index < version.size() ? version[index] : 0; }
};

/// What follows ".so." in a path's file name.
std::string version_in(const std::string& path);

/// The highest of the GLIBC_ versions in `versions`, such as "2.36"; empty if there is none.
std::string highest_glibc(const Names& versions);

/// The libraries in a container's root.
class ImageLibraries {
public:
    enum class Libc { none, glibc, musl };

    /// `variables` say where the container's programs look for libraries.
    ImageLibraries(const std::string& root, const Variables& variables);

    /// The same image under other variables, with all that has been read of it.
    ImageLibraries(ImageLibraries&& earlier, const Variables& variables);

    RootFs& files() { return files_; }
    Libc libc() const { return libc_kind_; }
    const Binary& libc_file() const { return libc_; }
    /// Such as "2.31".
    std::string glibc_release() const;
    /// musl's list of directories, and the file that holds it.
    const Names& musl_directories() const { return musl_directories_; }
    static std::string musl_path_file();

    /// The library that the container's loader would give for `name`.
    std::optional<Binary> library(const std::string& name);
    /// Every library with this stem, as paths without links: those that the loader knows, and those
    /// where conda, pip, Spack and hand-made installations put them. The image is never walked.
    Names copies(const std::string& stem);
    /// Adds directories, which may be patterns, to those that `copies` looks in.
    void search_also(const Names& patterns);

    /// The programs and libraries that are linked to `soname`, and that will not be replaced. The
    /// first call walks the whole image.
    Names users_of(const std::string& soname);
    /// Notes that the container will not see a file or directory.
    void will_replace(const std::string& path) { replaced_.push_back(path); }

private:
    void take_variables(const Variables& variables);
    void find_libc();
    void find_users();
    void index_pending();
    void index_directory(const std::string& directory);

    RootFs files_;
    Libc libc_kind_ = Libc::none;
    Binary libc_;
    Names library_path_;
    Names musl_directories_;
    Names pending_;
    std::set<std::string> indexed_;
    /// From a stem to paths, for the directories in `indexed_`.
    std::multimap<std::string, std::string> by_stem_;
    /// From a library's name to the files that need it.
    std::optional<std::map<std::string, Names>> users_;
    Names replaced_;
};

}  // namespace brolga::hooks
