#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>

#include "base/fd.hpp"
#include "base/text.hpp"
#include "parallax/convert/image_file.hpp"
#include "parallax/convert/snapshot.hpp"
#include "parallax/convert/squashfs_reader.hpp"

namespace brolga::parallax {

ConvertResult rewrite_image_file(const Image& image, int out_fd, const ConvertSettings& settings,
                                 const std::atomic<bool>* cancel) {
    const Pulse pulse = [cancel] {
        if (cancel != nullptr && *cancel) {
            throw Cancelled();
        }
    };
    const Fd fd = open_file(image.path, O_RDONLY);
    const uint64_t size = std::max<off_t>(lseek(fd.get(), 0, SEEK_END), 0);
    try {
        SquashfsReader reader(fd.get(), quote(image.path), image.offset,
                              size - std::min(size, image.offset));
        Snapshot snapshot(out_fd, settings, pulse);
        reader.walk([&](Header& header, Content& content, uint64_t inode) {
            pulse();
            snapshot.add(header, content, Snapshot::FileId(0, inode));
        });
        return snapshot.finish(image.config);
    } catch (const BadInput& fault) {
        throw Error(fmt::format("cannot convert {}: {}", quote(image.path), fault.what()),
                    fault.hint());
    }
}

}  // namespace brolga::parallax
