#include "parallax/store/generation.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <future>

#include "parallax/common/errors.hpp"
#include "parallax/common/files.hpp"
#include "parallax/store/stripe_layout.hpp"

namespace brolga::parallax {

Generation::Generation(Store store, ImageRecord record, const Options& options)
    : image_{std::move(store), std::move(record)},
      directory_(image_.store.make_directory(Store::image_directory(image_.record.digest))) {
    // What a killed importer left may be what fills the disk.
    for (const std::string& name : list_directory(directory_)) {
        if (name.find(".tmp-") != std::string::npos) {
            unlink((directory_ + "/" + name).c_str());
        }
    }
    image_.record.generation = random_token();
    image_.record.converter = converter_revision;
    const StripeLayout layout(directory_, options);
    const ExactModes exact;
    file_.emplace(image_.path(), image_.store.file_mode());
}

Generation::~Generation() {
    file_.reset();
    if (!is_published_) {
        for (const char* suffix : generation_suffixes) {
            unlink(image_.path(suffix).c_str());
        }
        rmdir(directory_.c_str());
    }
}

void Generation::commit(const ConvertResult& result) {
    auto& [store, record] = image_;
    record.size = result.image_bytes;
    // One waits for the disk while the other works.
    auto checksum = std::async(std::launch::async, checksum_of, fd(), directory_);
    file_.value().commit();
    record.checksum = checksum.get();
    if (!result.index.empty()) {
        store.write(Store::image_directory(record.digest), record.generation + ".layers",
                    result.index);
    }
}

void Generation::publish() {
    throw_if_interrupted();
    // Whoever took us for dead may have removed the file, even under its final name.
    open_file(image_.path(), O_RDONLY);
    image_.store.write(Store::image_directory(image_.record.digest), "image.json",
                       to_json(image_.record));
    is_published_ = true;
}

}  // namespace brolga::parallax
