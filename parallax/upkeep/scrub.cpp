#include "parallax/upkeep/scrub.hpp"

#include <fcntl.h>

#include <array>

#include "base/atomic_file.hpp"
#include "base/text.hpp"
#include "parallax/common/files.hpp"
#include "parallax/image_file/image_file.hpp"
#include "parallax/image_file/live_file.hpp"
#include "parallax/oci/reference.hpp"
#include "parallax/store/lease.hpp"
#include "parallax/store/stripe_layout.hpp"

namespace brolga::parallax {

void scrub_image(const Store& store, const std::string& digest, const Options& options) {
    std::optional<ImageRecord> old;
    const auto is_done = [&] {
        old = store.image(digest);
        return !old || !old->may_hold_foreign_bytes();
    };
    const auto lease = Lease::take(store, Lease::key_for_image(digest),
                                   "import " + short_digest(digest), is_done, options);
    if (!lease || !old) {
        return;
    }
    const std::string old_path = store.image_file(*old);
    const Fd old_file = open_file(old_path, O_RDONLY);
    // A new checksum would hide the damage for good.
    if (checksum_of(old_file.get(), old_path) != old->checksum) {
        throw Error(quote(old_path) + " does not match its checksum",
                    "repair it with \"brolga pull --force NAME\"");
    }
    ImageRecord record = *old;
    record.generation = random_token();
    record.converter = converter_revision;
    std::optional<AtomicFile> file;
    {
        const StripeLayout layout(store.path(Store::image_directory(digest)), options);
        const ExactModes exact;
        file.emplace(store.image_file(record), store.file_mode());
    }
    record.size = rewrite_image_file({.path = old_path}, record.config, file->fd(),
                                     options.conversion, &interrupted)
                      .image_bytes;
    record.checksum = checksum_of(file->fd(), store.image_file(record));
    // That is the time of its import, by which gc judges its age.
    const std::array<timespec, 2> times{timespec{.tv_nsec = UTIME_OMIT},
                                        examine(old_file.get(), quote(old_path)).st_mtim};
    futimens(file->fd(), times.data());
    file->commit();
    store.write(Store::image_directory(digest), "image.json", to_json(record));
}

}  // namespace brolga::parallax
