#pragma once

#include <sys/types.h>

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "parallax/common/options.hpp"
#include "parallax/store/records.hpp"

namespace brolga::parallax {

/// The files of one store, as docs/internals/storage.md lays them out.
///
/// Readers give nothing for an entry that is absent, unreadable or damaged, so that such an entry
/// never hides a good copy or blocks an import. `verify` is what complains.
class Store {
public:
    /// Nothing if no store has been made there. Throws if it is unreadable or cannot be trusted.
    static std::optional<Store> open(const std::string& directory, const Options& options);
    /// Opens it for writing, and makes it if need be.
    static Store create(const std::string& directory, const Options& options);

    /// The same store, but one that throws if a name or index is unreadable or damaged. Whoever
    /// removes things must not take such a fault to mean that an image has no name.
    Store strict() const;

    const std::string& directory() const { return directory_; }
    /// Under any spelling of the directory.
    bool is(const Store& other) const;
    Audience audience() const;
    uid_t owner() const { return owner_; }
    /// For new files.
    mode_t file_mode() const { return mode_ & 0644; }
    /// Throws unless this user can change the store.
    void require_writable() const;

    /// Of something below the root, such as "names".
    std::string path(const std::string& relative) const { return root_ + "/" + relative; }
    /// The same for a directory, which is made if it is absent.
    std::string make_directory(const std::string& relative) const;
    void write(const std::string& directory, const std::string& name, std::string_view text) const;
    /// Makes an NFS client forget which files it found absent.
    void refresh(const std::string& digest = {}) const;

    /// These three are relative, for `path`.
    static std::string image_directory(const std::string& digest);
    static std::string record_file(const std::string& digest);
    static std::string name_file(const std::string& name);
    /// The path of one of the image's files.
    std::string image_file(const ImageRecord& image, const char* suffix = ".sqsh") const;

    /// The path of a thin image's base, which may be in another store.
    std::string base_file(const BaseRecord& base) const;

    /// Only if its SquashFS file and those of its bases are there, and whole.
    std::optional<ImageRecord> image(const std::string& digest) const;
    /// Throws where `image` gives nothing, but for an image that has no record.
    std::optional<ImageRecord> checked_image(const std::string& digest) const;
    /// As those two, but whatever has become of its bases. A removal may have renamed the record.
    std::optional<ImageRecord> image_apart_from_bases(const std::string& digest,
                                                      const char* record_name = "image.json") const;
    std::optional<ImageRecord> checked_apart_from_bases(
        const std::string& digest, const char* record_name = "image.json") const;
    /// Every digest that has a directory, whether or not it holds an image.
    std::vector<std::string> image_digests() const;
    std::optional<std::string> index(const std::string& digest) const;
    /// The manifests that a digest stands for: those of a stored index, or else itself.
    std::vector<std::string> manifests_of(const std::string& digest) const;
    /// True if the image has a directory, whatever is in it.
    bool has_directory_for(const std::string& digest) const;

    std::optional<NameRecord> name(const std::string& name) const;
    std::vector<NameRecord> names() const;
    void set_name(const NameRecord& record) const;

private:
    Store(std::string directory, mode_t mode, uid_t owner);

    std::optional<NameRecord> read_name(const std::string& relative) const;

    std::string directory_;
    std::string root_;
    /// Of the root, from which every other mode follows.
    mode_t mode_;
    uid_t owner_;
    bool is_strict_ = false;
};

struct StoredImage {
    Store store;
    ImageRecord record;

    std::string path(const char* suffix = ".sqsh") const {
        return store.image_file(record, suffix);
    }
};

/// Of the files that are named after a generation.
inline constexpr std::array generation_suffixes{".sqsh", ".layers", ".outlines"};

}  // namespace brolga::parallax
