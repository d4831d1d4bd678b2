#include <fcntl.h>
#include <fmt/core.h>

#include <algorithm>

#include "base/fd.hpp"
#include "base/text.hpp"
#include "parallax/common/errors.hpp"
#include "parallax/image_file/image_file.hpp"
#include "parallax/image_file/live_file.hpp"
#include "parallax/squashfs/reader.hpp"

namespace brolga::parallax {

ConvertResult rewrite_image_file(const Image& image, int out_fd, const ConvertSettings& settings,
                                 const std::atomic<bool>* cancel) {
    return rewrite_image_file(image, image_config_json(image.config), out_fd, settings, cancel);
}

ConvertResult rewrite_image_file(const Image& image, const std::string& config_json, int out_fd,
                                 const ConvertSettings& settings, const std::atomic<bool>* cancel) {
    const ProgressCheck check_progress = [cancel] {
        if (cancel != nullptr && *cancel) {
            throw Cancelled();
        }
    };
    const Fd fd = open_file(image.path, O_RDONLY);
    const struct stat status = examine(fd.get(), quote(image.path));
    const uint64_t size = status.st_size;
    try {
        SquashfsReader reader(fd.get(), quote(image.path), image.offset,
                              size - std::min(size, image.offset));
        Snapshot snapshot(out_fd, settings, check_progress);
        reader.walk([&](Header& header, Content& content, uint64_t inode) {
            check_progress();
            snapshot.add(header, content, Snapshot::FileId{inode});
        });
        if (looks_modified(status, examine(fd.get(), quote(image.path)))) {
            throw BadInput("it was changed while it was being read", "try again");
        }
        return snapshot.finish(config_json);
    } catch (const BadInput& fault) {
        throw Error(fmt::format("cannot convert {}: {}", quote(image.path), fault.what()),
                    fault.hint());
    }
}

}  // namespace brolga::parallax
