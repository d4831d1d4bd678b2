#include "parallax/squashfs/image_writer.hpp"

#include <unistd.h>

#include "base/error.hpp"
#include "parallax/common/file_io.hpp"
#include "parallax/oci/image_config.hpp"
#include "parallax/squashfs/compressor.hpp"
#include "parallax/squashfs/table_writer.hpp"

namespace brolga::parallax {

namespace {

class TextContent final : public Content {
public:
    explicit TextContent(std::string_view text) : text_(text) {}
    void read(char* buffer, size_t size) override { text_.remove_prefix(text_.copy(buffer, size)); }

private:
    std::string_view text_;
};

}  // namespace

ImageWriter::ImageWriter(int fd, const ConvertSettings& settings, ProgressCheck check_progress)
    : fd_(fd),
      check_progress_(std::move(check_progress)),
      file_(fd, "the new image", 0, sizeof super_),
      compressor_(make_compressor(settings)) {
    file_.check(
        sqfs_super_init(&super_, settings.block_size, 0, compressor_id(settings.compressor)));
    super_.flags &= ~SQFS_FLAG_NO_DUPLICATES;
    if (!settings.compress_data) {
        super_.flags |= SQFS_FLAG_UNCOMPRESSED_DATA;
    }
    if (file_.check(compressor_->write_options(compressor_.get(), &file_)) > 0) {
        super_.flags |= SQFS_FLAG_COMPRESSOR_OPTIONS;
    }
    map_.end = file_.size();
}

ConvertResult ImageWriter::finish(const FileTree& tree, const std::vector<BaseLink>& bases) {
    file_.set_size(map_.end);
    ConvertResult result = write_tables(tree, map_, file_, *compressor_, super_, check_progress_);
    // libsquashfs sets this with any fragment, but the ends of large files are not in fragments.
    super_.flags &= ~SQFS_FLAG_ALWAYS_FRAGMENTS;
    super_.bytes_used = file_.size();
    std::string tail = bases.empty() ? "" : thin_trailer(bases);
    // A loop device needs whole sectors.
    tail.append(-(super_.bytes_used + tail.size()) % SQFS_DEVBLK_SIZE, '\0');
    write_output(fd_, super_.bytes_used, tail);
    result.image_bytes = super_.bytes_used + tail.size();
    if (ftruncate(fd_, static_cast<off_t>(result.image_bytes)) != 0) {
        throw SystemError("cannot write the image");
    }
    // Last, so that an unfinished file is never taken for an image.
    file_.check(sqfs_super_write(&super_, &file_));
    if (!bases.empty()) {
        write_output(fd_, 0, thin_magic);
    }
    return result;
}

Entry store_config(const std::string& json, Catalog& catalog, DataWriter& writer) {
    Entry entry = catalog.make_entry(
        {.path = normalise_path(embedded_config_path), .size = json.size(), .mode = 0444});
    TextContent content(json);
    entry.location = writer.add(content, json.size(), entry.path());
    return entry;
}

}  // namespace brolga::parallax
