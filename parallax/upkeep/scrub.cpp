#include "parallax/upkeep/scrub.hpp"

#include <fcntl.h>

#include <array>

#include "base/atomic_file.hpp"
#include "base/text.hpp"
#include "parallax/common/errors.hpp"
#include "parallax/common/files.hpp"
#include "parallax/image_file/image_file.hpp"
#include "parallax/image_file/live_file.hpp"
#include "parallax/oci/reference.hpp"
#include "parallax/store/generation.hpp"
#include "parallax/store/lease.hpp"

namespace brolga::parallax {

void scrub_image(const Store& store, const std::string& digest, const Options& options) {
    std::optional<ImageRecord> old;
    const auto is_done = [&] {
        old = store.image(digest);
        return !old || !old->may_hold_foreign_bytes();
    };
    const auto lease =
        Lease::take_for_image(store, digest, short_digest(digest), is_done,
                              lease_timing(options.variables, options.import_timeout));
    if (!lease || !old) {
        return;
    }
    // A new checksum would hide the damage for good.
    if (const std::string damage = damage_in({store, *old}); !damage.empty()) {
        throw Error(damage, "repair it with \"brolga pull --force NAME\"");
    }
    const std::string old_path = store.image_file(*old);
    const Fd old_file = open_file(old_path, O_RDONLY);
    Generation generation(store, *old, options);
    const ConvertResult result = rewrite_image_file(
        {.path = old_path}, old->config, generation.fd(), options.conversion, &interrupted);
    // That is the time of its import, by which gc judges its age.
    const std::array<timespec, 2> times{timespec{.tv_nsec = UTIME_OMIT},
                                        examine(old_file.get(), quote(old_path)).st_mtim};
    futimens(generation.fd(), times.data());
    generation.commit(result);
    generation.publish();
}

}  // namespace brolga::parallax
