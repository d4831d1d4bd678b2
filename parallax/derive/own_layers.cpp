#include "parallax/derive/own_layers.hpp"

#include <fcntl.h>
#include <fmt/core.h>

#include <algorithm>

#include "base/text.hpp"
#include "parallax/common/errors.hpp"
#include "parallax/common/sha256.hpp"
#include "parallax/convert/layer_index.hpp"
#include "parallax/derive/outline.hpp"
#include "parallax/oci/reference.hpp"
#include "parallax/squashfs/compressor.hpp"
#include "parallax/squashfs/reader.hpp"
#include "parallax/store/bases.hpp"

namespace brolga::parallax {

namespace {

constexpr size_t max_file_bytes = size_t{2} << 30;

std::vector<std::string> ids_in_own_file(const ImageRecord& record) {
    std::vector<std::string> ids = summarise_config(record.config).diff_ids;
    const size_t below = record.bases.empty() ? 0 : record.bases.back().layers;
    ids.erase(ids.begin(), ids.begin() + static_cast<long>(std::min(below, ids.size())));
    return ids;
}

class RebuiltTar final : public ByteStream {
public:
    /// `position` counts among the layers in the image's own file.
    RebuiltTar(const StoredImage& image, size_t position)
        : path_(image.path()),
          diff_id_(ids_in_own_file(image.record).at(position)),
          outlines_(read_file(image.path(".outlines"), max_file_bytes)),
          file_(open_file(path_, O_RDONLY)) {
        const ConvertSettings settings{.compressor =
                                           compressor_of(path_).value_or(Compressor::zstd)};
        try {
            reader_ =
                std::make_unique<SquashfsReader>(file_.get(), quote(path_), 0, image.record.size);
            index_ = read_index(read_file(image.path(".layers"), max_file_bytes), {diff_id_},
                                settings, catalog_);
            steps_ = std::make_unique<Decoder>(outlines_);
            for (size_t skipped = 0; skipped < position;) {
                skipped += read_step(*steps_) ? 0 : 1;
            }
        } catch (const BadInput&) {
            refuse();
        }
    }

    size_t read(char* buffer, size_t size) override try {
        size_t done = 0;
        while (done < size && (!bytes_.empty() || data_left_ > 0 || next_step())) {
            if (data_ && data_left_ > 0) {
                const size_t count = std::min<uint64_t>(size - done, data_left_);
                data_->read(buffer + done, count);
                data_left_ -= count;
                done += count;
            } else {
                const size_t count = bytes_.copy(buffer + done, size - done);
                bytes_.remove_prefix(count);
                done += count;
            }
        }
        hash_.update({buffer, done});
        if (has_ended_ && hash_.so_far() != diff_id_) {
            refuse();
        }
        return done;
    } catch (const BadInput&) {
        refuse();
    }

private:
    [[noreturn]] void refuse() const {
        throw Error(
            fmt::format(
                "the layer {} cannot be put together again, as {} or a file beside it is damaged",
                short_digest(diff_id_), quote(path_)),
            "build or save the image again");
    }

    bool next_step() {
        const auto step = has_ended_ ? std::nullopt : read_step(*steps_);
        has_ended_ = !step;
        if (step && step->entry) {
            begin_data(*step->entry);
        } else if (step) {
            bytes_ = step->bytes;
        }
        return !has_ended_;
    }

    void begin_data(size_t number) {
        if (index_.layers.empty() || number >= index_.layers[0].entries.size() ||
            !index_.layers[0].entries[number].is_stored()) {
            refuse();
        }
        const Entry& entry = index_.layers[0].entries[number];
        const Piece& piece = index_.map.pieces[entry.location.piece];
        const auto first = index_.map.blocks.begin() + piece.first_block;
        blocks_.assign(first, first + piece.block_count);
        Placement placement{entry.size, piece.start, blocks_};
        if (entry.size < reader_->super().block_size) {
            placement = {entry.size, 0, {}, piece.start, blocks_.at(0), entry.location.offset};
        }
        data_.emplace(*reader_, placement);
        data_left_ = entry.size;
    }

    const std::string path_;
    const std::string diff_id_;
    const std::string outlines_;
    const Fd file_;
    std::unique_ptr<SquashfsReader> reader_;
    Catalog catalog_{{}};
    LayerIndex index_;
    std::unique_ptr<Decoder> steps_;
    Sha256 hash_;
    /// What is left of the present step.
    std::string_view bytes_;
    std::vector<uint32_t> blocks_;
    std::optional<SquashfsReader::FileContent> data_;
    uint64_t data_left_ = 0;
    bool has_ended_ = false;
};

}  // namespace

Ancestor imported_ancestor(const StoredImage& image) {
    const ImageRecord& record = image.record;
    return record.is_derived ? record.ancestor
                             : Ancestor{record.origin, record.digest,
                                        summarise_config(record.config).diff_ids.size()};
}

std::vector<Layer> layers_in_own_file(const StoredImage& image) {
    std::vector<Layer> layers;
    const auto shared = std::make_shared<StoredImage>(image);
    for (const std::string& id : ids_in_own_file(image.record)) {
        layers.push_back({.diff_id = id, .open = [shared, position = layers.size()] {
                              return std::make_unique<RebuiltTar>(*shared, position);
                          }});
    }
    return layers;
}

std::unique_ptr<ByteStream> open_own_layer(const StoredImage& image, const std::string& diff_id) {
    std::vector<StoredImage> images{image};
    for (const StoredBase& base : bases_of(image)) {
        if (const auto record = base.store.image_apart_from_bases(base.record.digest)) {
            images.push_back({base.store, *record});
        }
    }
    for (const StoredImage& each : images) {
        for (const Layer& layer :
             each.record.is_derived ? layers_in_own_file(each) : std::vector<Layer>()) {
            if (layer.diff_id == diff_id) {
                return layer.open();
            }
        }
    }
    throw Error(fmt::format("no store has the layer {} of the image {}", short_digest(diff_id),
                            short_digest(image.record.digest)),
                "build or save the image again");
}

}  // namespace brolga::parallax
