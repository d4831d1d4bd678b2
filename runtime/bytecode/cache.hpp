#pragma once

#include <optional>
#include <string>

#include "edf/site.hpp"
#include "runtime/common/container.hpp"

// The Python bytecode that a step compiles from its image's own files is kept in the user's cache,
// and brolga-fuse shows it to later steps as if the image held it.
namespace brolga::runtime {

struct BytecodeCache {
    /// Of the `parallax::fuse::BytecodeFile`. Empty if the container is to have none.
    std::string path;
    /// For an image outside the stores, its key before it was mounted, as it may be replaced.
    std::string image_key;
    bool is_verbose = false;
};
BROLGA_MESSAGE(BytecodeCache, path, image_key, is_verbose);

/// In the keeper, before it mounts the image. `directory` is the user's cache.
BytecodeCache choose_bytecode_cache(const std::string& directory, const parallax::Image& image,
                                    const join::Step& step, const edf::Site& site);

/// In the keeper, once it has. Leaves a note for the supervisor of the step's first node.
void note_bytecode_cache(const BytecodeCache& cache, const Container& container,
                         const join::Step& step);
/// Nothing if there is no note, or it cannot be read.
std::optional<BytecodeCache> noted_bytecode_cache(const Container& container);
/// No more of this container's bytecode will be kept.
void withdraw_bytecode_note(const Container& container);

/// The `parallax::image_file_key` of `image`, whose bytes `file` opens.
std::string key_of(const parallax::Image& image, const std::string& file);

/// Tells the cache's files and folders from the image's own, in the mounted image.
class CachedInodes {
public:
    explicit CachedInodes(const std::string& mount_point);

    bool contains(ino_t number) const { return number > last_of_image_; }

private:
    ino_t last_of_image_;
};

}  // namespace brolga::runtime
