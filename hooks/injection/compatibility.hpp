#pragma once

#include <string>

#include "hooks/binaries/image_libraries.hpp"
#include "hooks/selection/host_parts.hpp"

// Whether a library of the host's can work in an image, and in place of the image's own.
namespace brolga::hooks {

/// The stem and version in a path's file name; empty if it is not named like a library.
LibraryName name_of(const std::string& path);

/// The parts of glibc share private symbols, so they all come from one side.
bool is_libc_part(const std::string& name);
/// Throws unless the image's C library has what the host's `file` needs from the part `name`.
void check_libc(const Binary& file, const std::string& name, RootFs& host, ImageLibraries& image);

/// A symbol or version that `user` takes from the host's `name` and that `other` does not have.
std::string shortfall(const Elf& user, const std::string& name, const Elf& hosts, const Elf& other,
                      bool with_versions);

/// The image's copies of a library.
struct Copies {
    Names alike;
    /// Those of another major version, unless `abi` is "none".
    Names others;
};

Copies find_copies(const HostLibrary& library, const std::string& abi, ImageLibraries& image);

/// The image's copies of `library` that it may be mounted over, by the feature's ABI check.
Names copies_to_cover(const HostLibrary& library, const std::string& feature,
                      const std::string& abi, ImageLibraries& image, Names& warnings);

}  // namespace brolga::hooks
