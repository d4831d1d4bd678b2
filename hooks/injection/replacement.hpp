#pragma once

#include <optional>
#include <string>
#include <vector>

#include "hooks/binaries/image_libraries.hpp"
#include "hooks/selection/host_parts.hpp"
#include "hooks/selection/selector.hpp"

// Whether the host's libraries can take the place of the image's without breaking its programs.
namespace brolga::hooks {

/// What a library of the image's defines and the host's does not.
class Gap {
public:
    /// `interface` has patterns for the symbols that programs may use; none means all.
    Gap(const Binary& hosts, const Binary& images, const Names& interface = {});

    bool empty() const { return versions_.empty() && symbols_.empty(); }
    const Binary& images() const { return images_; }
    /// Such as "the image's libfoo.so.1 has foo_new, which the host's lacks".
    std::string describe() const;
    /// The same for a file in the image that needs such a thing; nothing if no file does.
    std::optional<std::string> find_need(ImageLibraries& image) const;

private:
    std::optional<std::string> needed_by(const Elf& user) const;

    Binary hosts_;
    Binary images_;
    Names versions_;
    /// Sorted.
    std::vector<std::string_view> symbols_;
};

/// What becomes of the image's copies of one feature's libraries.
struct Replacement {
    enum class Kind {
        /// The container's programs get the host's.
        whole,
        /// They keep the image's, and only the host's other libraries get the host's.
        hidden,
        /// The image's do the job.
        none,
    };

    Kind kind = Kind::whole;
    /// The directories in which the image's copies stay.
    Names spared;
    std::string why;
    /// These must be shown to be of no use to the image before its copies are covered.
    std::vector<Gap> gaps;
    /// The files that are covered.
    Names copies;
};

/// Reads only the libraries themselves.
Replacement weigh_replacement(const Choice& choice, const HostParts& host_parts,
                              const std::string& abi, ImageLibraries& image);

/// The modules and programs that came with the covered copies, each with the host's to put over it.
/// A library finds its modules beside itself, and they work only with their own build.
std::vector<Bind> find_accessories(const HostParts& host_parts, const Replacement& replacement,
                                   RootFs& host, ImageLibraries& image);

/// Throws if the image uses any of the gaps. This reads all of its programs and libraries.
void check_gaps(const Replacement& replacement, const std::string& feature, ImageLibraries& image);

}  // namespace brolga::hooks
