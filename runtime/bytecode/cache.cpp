#include "runtime/bytecode/cache.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/vfs.h>

#include <limits>

#include "base/log.hpp"
#include "join/save_target.hpp"
#include "parallax/common/user_cache.hpp"
#include "parallax/fuse/bytecode_file.hpp"

namespace brolga::runtime {

namespace {

std::string note_path(const Container& container) {
    return container.paths.directory + "/bytecode";
}

std::string note_from_outside(const Container& container) {
    return fmt::format("/proc/{}/root{}", container.keeper, note_path(container));
}

}  // namespace

std::string key_of(const parallax::Image& image, const std::string& file) {
    return parallax::image_file_key(open_file(file, O_RDONLY).get(), image.path, image.offset,
                                    !image.digest.empty());
}

BytecodeCache choose_bytecode_cache(const std::string& directory, const parallax::Image& image,
                                    const join::Step& step, const edf::Site& site) {
    // The user can write to the cache, so it has no place in an image that the site vouches for.
    // And what a save holds must not depend on what earlier jobs have compiled.
    if (directory.empty() || site.policy.require_site_images ||
        site.policy.require_verified_images || join::saves_on_this_node(step.variables)) {
        return {};
    }
    return {.path = parallax::fuse::bytecode_path(directory, image.path),
            .image_key = image.digest.empty() ? key_of(image, image.path) : "",
            .is_verbose = log::verbose()};
}

void note_bytecode_cache(const BytecodeCache& cache, const Container& container,
                         const join::Step& step) {
    if (step.job != 0 && value_or(step.variables, "SLURM_NODEID", "0") != "0") {
        return;
    }
    write_file(note_path(container), join::to_bytes(cache));
    if (cache.is_verbose) {
        const auto file = parallax::fuse::BytecodeFile::open(cache.path);
        log::debug(file.fd && file.image_key == key_of(container.image, container.image.path)
                       ? fmt::format("bytecode: using {} cached modules from {}", file.index.size(),
                                     cache.path)
                       : "bytecode: none is cached for this image");
    }
}

std::optional<BytecodeCache> noted_bytecode_cache(const Container& container) {
    const Fd note(open(note_from_outside(container).c_str(), O_RDONLY | O_CLOEXEC));
    return note ? std::optional(join::from_bytes<BytecodeCache>(read_tail(note.get(), 64 << 10)))
                : std::nullopt;
}

void withdraw_bytecode_note(const Container& container) {
    unlink(note_from_outside(container).c_str());
}

CachedInodes::CachedInodes(const std::string& mount_point) {
    // squashfuse counts no files, and shows no cache either.
    struct statfs usage {};
    last_of_image_ = statfs(mount_point.c_str(), &usage) == 0 && usage.f_files > 0
                         ? usage.f_files
                         : std::numeric_limits<ino_t>::max();
}

}  // namespace brolga::runtime
