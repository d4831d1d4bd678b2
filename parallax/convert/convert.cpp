#include "parallax/convert/convert.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <future>

#include "base/fd.hpp"
#include "base/log.hpp"
#include "base/text.hpp"
#include "parallax/common/errors.hpp"
#include "parallax/common/sha256.hpp"
#include "parallax/convert/base_tree.hpp"
#include "parallax/convert/copy_pieces.hpp"
#include "parallax/convert/layer_index.hpp"
#include "parallax/layers/hidden_paths.hpp"
#include "parallax/layers/layer_reader.hpp"
#include "parallax/layers/read_ahead.hpp"
#include "parallax/squashfs/image_writer.hpp"

// Layers stream past newest first, and the data of every file that does not look hidden is stored
// as it comes. Their headers are then replayed oldest first, which settles the tree. Whatever data
// that tree still lacks is copied from the relative, or failing that read from its layer again.
namespace brolga::parallax {

namespace {

/// What a later image knows this layer by.
std::string reuse_key(const Layer& layer) {
    return layer.diff_id.empty() ? "" : layer.diff_id + (layer.estargz ? " estargz" : "");
}

/// For each position, the newest that holds the same layer, which is the one that is read.
std::vector<size_t> representatives(const std::vector<Layer>& layers) {
    std::map<std::string, size_t> newest;
    std::vector<size_t> result(layers.size());
    for (size_t position = layers.size(); position-- > 0;) {
        const Layer& layer = layers[position];
        const std::string name =
            fmt::format("{} {} {}", layer.digest, layer.diff_id, layer.estargz);
        const bool is_known = !layer.digest.empty() || !layer.diff_id.empty();
        result[position] = is_known ? newest.try_emplace(name, position).first->second : position;
    }
    return result;
}

/// The keys of the request's layers that its relative holds.
std::set<std::string> shared_layers(const ConvertRequest& request) {
    std::set<std::string> shared;
    if (request.relative && access(request.relative->image_path.c_str(), R_OK) == 0) {
        const auto indexed = indexed_layers(request.relative->index, request.settings);
        for (const Layer& layer : request.layers) {
            if (!layer.diff_id.empty() && indexed.contains(reuse_key(layer))) {
                shared.insert(reuse_key(layer));
            }
        }
    }
    return shared;
}

void check_layers(const std::vector<Layer>& layers) {
    if (layers.size() > max_layers) {
        throw Error(fmt::format("the image has more layers than the limit of {}", max_layers));
    }
    for (const Layer& layer : layers) {
        for (const std::string& digest : {layer.digest, layer.diff_id}) {
            if (!digest.empty() && !is_sha256_digest(digest)) {
                throw Error(
                    fmt::format("the layer digest {} is not a SHA-256 digest", shown_path(digest)));
            }
        }
    }
}

/// The files whose data the image must have: all, or those that the finished tree shows.
class LiveFiles {
public:
    LiveFiles(const FileTree& tree, bool all) : all_(all) {
        if (!all) {
            collect(tree.root());
            std::sort(entries_.begin(), entries_.end(), std::less<>());
        }
    }

    bool contains(const Entry& entry) const {
        return all_ ? entry.has_data()
                    : std::binary_search(entries_.begin(), entries_.end(), &entry, std::less<>());
    }
    bool lacks_data(const Entry& entry) const { return !entry.is_stored() && contains(entry); }

private:
    void collect(const Node& node) {
        if (node.children) {
            for (const auto& [name, child] : *node.children) {
                collect(child);
            }
        } else if (node.entry->has_data()) {
            entries_.push_back(node.entry);
        }
    }

    bool all_;
    std::vector<const Entry*> entries_;
};

class Conversion {
public:
    Conversion(const ConvertRequest& request, int fd)
        : request_(request),
          settings_(request.settings),
          fd_(fd),
          representative_(representatives(request.layers)),
          records_(request.layers.size()),
          from_relative_(request.layers.size()),
          catalog_(settings_.limits),
          image_(fd, settings_, check_progress_) {}

    ConvertResult run() {
        log::PhaseTimer timer;
        FileTree tree(settings_.limits);
        auto reading_base =
            std::async(request_.base ? std::launch::async : std::launch::deferred, [&] {
                const StageClock clock("base");
                return request_.base ? std::make_unique<BaseTree>(*request_.base, request_, tree)
                                     : nullptr;
            });
        load_relative();
        read_new_layers();
        timer.finished("converting layers");

        const std::unique_ptr<BaseTree> base = reading_base.get();
        for (size_t position = 0; position < records_.size(); ++position) {
            check_progress();
            in_layer(position, [&] { tree.apply(records_[representative_[position]]); });
        }
        if (config_) {
            tree.add(*config_);
        }
        const LiveFiles live(tree, request_.keep_hidden_data);
        timer.finished("merging layers");
        if (relative_fd_) {
            copy_from_relative(live);
            timer.finished("copying shared blocks");
        }
        read_missing_data(live);

        // The index tells only of this file's own blocks.
        const DataMap own_map = base ? image_.map() : DataMap();
        if (base) {
            base->append_to(image_.map());
        }
        auto index = std::async(std::launch::async, [&] {
            const StageClock clock("index");
            return make_index(base ? own_map : image_.map());
        });
        ConvertResult result = image_.finish(tree, request_.base.value_or(ThinBase{}).files);
        result.layers_opened = layers_opened_;
        result.reused_bytes = reused_bytes_;
        result.index = index.get();
        timer.finished("writing tables");
        return result;
    }

private:
    void check_progress() {
        if (request_.cancel != nullptr && *request_.cancel) {
            throw Cancelled();
        }
        if (reader_ && read_ahead_) {
            read_ahead_->top_up();
        }
        if (reader_ && request_.on_progress) {
            const uint64_t done = reader_->expansion().blob_bytes;
            request_.on_progress(
                {reading_, reader_->blob_bytes(), done, std::max(done, total_bytes_)});
        }
    }

    /// Runs `work`, and says which layer any fault in the input belongs to.
    template <typename Work>
    void in_layer(size_t position, Work work) {
        try {
            work();
        } catch (const BadInput& fault) {
            const Layer& layer = request_.layers[position];
            const size_t below = request_.base ? request_.base->layers : 0;
            const std::string name = (layer.digest.empty() ? layer.diff_id : layer.digest);
            throw Error(
                fmt::format("layer {} of {}{} is refused: {}", below + position + 1,
                            below + records_.size(),
                            name.empty() ? "" : " (" + name.substr(0, 19) + ")", fault.what()),
                fault.hint());
        }
    }

    /// Calls `visit` for each member of a layer.
    template <typename Visit>
    void read_layer(size_t position, DataWriter& writer, Visit visit) {
        check_progress();
        in_layer(position, [&] {
            reading_ = position;
            const Layer& layer = request_.layers[position];
            auto stream =
                read_ahead_ ? read_ahead_->next_layer() : std::make_unique<LayerStream>(layer);
            reader_.emplace(layer, std::move(stream), settings_.limits, expansion_,
                            check_progress_);
            ++layers_opened_;
            for (Header header; reader_->next(header);) {
                visit(header, reader_->content());
            }
        });
        check_progress();
        expansion_ = reader_->expansion();
        reader_.reset();
        writer.end_layer();
    }

    bool is_repeat(size_t position) const { return representative_[position] != position; }

    void load_relative() {
        const std::set<std::string> shared = shared_layers(request_);
        if (shared.empty() || !request_.relative) {
            return;
        }
        relative_fd_.reset(open(request_.relative->image_path.c_str(), O_RDONLY | O_CLOEXEC));
        if (!relative_fd_) {
            return;
        }
        LayerIndex index = read_index(request_.relative->index, shared, settings_, catalog_);
        relative_map_ = std::move(index.map);
        for (LayerRecord& record : index.layers) {
            // Every position with this key takes the one record, whatever its blob is.
            std::optional<size_t> newest;
            for (size_t position = records_.size(); position-- > 0;) {
                if (reuse_key(request_.layers[position]) == record.key) {
                    newest = representative_[position] = newest.value_or(position);
                }
            }
            if (newest) {
                records_[*newest] = std::move(record);
                from_relative_[*newest] = true;
            }
        }
    }

    void read_new_layers() {
        size_t oldest_new = records_.size();
        std::deque<const Layer*> order;
        for (size_t position = records_.size(); position-- > 0;) {
            if (!is_repeat(position) && !from_relative_[position]) {
                total_bytes_ += request_.layers[position].size;
                oldest_new = position;
                order.push_back(&request_.layers[position]);
            }
        }
        read_ahead_.emplace(std::move(order),
                            read_ahead_limits(settings_, request_.spool_directory, total_bytes_));
        DataWriter writer(fd_, image_.map(), settings_, check_progress_);
        if (!request_.config_json.empty()) {
            config_ = store_config(request_.config_json, catalog_, writer);
            writer.end_layer();
        }
        HiddenPaths hidden(settings_.limits);
        for (size_t position = records_.size(); position-- > oldest_new;) {
            LayerRecord& record = records_[representative_[position]];
            if (!is_repeat(position) && !from_relative_[position]) {
                record.key = reuse_key(request_.layers[position]);
                read_layer(position, writer, [&](const Header& header, Content& content) {
                    Entry& entry = record.entries.emplace_back(catalog_.make_entry(header));
                    if (entry.has_data() && !hidden.hides(entry.path())) {
                        entry.location = writer.add(content, entry.size, entry.path());
                    }
                });
            }
            if (position > oldest_new && !request_.keep_hidden_data) {
                in_layer(position, [&] { hidden.add(record); });
            }
        }
        read_ahead_.reset();
        writer.finish();
    }

    /// Calls `visit` for each entry whose location is still in the relative.
    template <typename Visit>
    void each_relatives_file(Visit visit) {
        for (size_t position = 0; position < records_.size(); ++position) {
            for (Entry& entry : records_[position].entries) {
                if (from_relative_[position] && entry.is_stored()) {
                    visit(entry);
                }
            }
        }
    }

    void copy_from_relative(const LiveFiles& live) {
        std::vector<bool> wanted(relative_map_.pieces.size());
        each_relatives_file([&](const Entry& entry) {
            if (live.contains(entry)) {
                wanted[entry.location.piece] = true;
            }
        });
        const uint64_t start = image_.map().end;
        const std::vector<uint32_t> numbers = copy_pieces(relative_fd_.get(), relative_map_, wanted,
                                                          fd_, image_.map(), check_progress_);
        reused_bytes_ = image_.map().end - start;
        bool damaged = false;
        each_relatives_file([&](Entry& entry) {
            const uint32_t old = std::exchange(entry.location.piece, numbers[entry.location.piece]);
            damaged = damaged || (wanted[old] && !entry.is_stored());
        });
        if (damaged && request_.relative) {
            log::warn(fmt::format("the stored image {} is damaged; reading its layers again",
                                  quote(request_.relative->image_path)));
        }
    }

    /// Data is missing if a hard link keeps a hidden file alive, or the relative hid or lost it.
    void read_missing_data(const LiveFiles& live) {
        std::optional<DataWriter> writer;
        for (size_t position = records_.size(); position-- > 0;) {
            auto& entries = records_[position].entries;
            if (std::none_of(entries.begin(), entries.end(),
                             [&](const Entry& entry) { return live.lacks_data(entry); })) {
                continue;
            }
            log::debug(fmt::format("layer {} is needed for data that was not kept", position + 1));
            if (!writer) {
                writer.emplace(fd_, image_.map(), settings_, check_progress_);
            }
            total_bytes_ += request_.layers[position].size;
            auto entry = entries.begin();
            read_layer(position, *writer, [&](const Header& header, Content& content) {
                if (entry == entries.end() || entry->path() != header.path ||
                    (entry->has_data() && entry->size != header.size)) {
                    throw BadInput("it has changed since it was first read");
                }
                if (live.lacks_data(*entry)) {
                    entry->location = writer->add(content, entry->size, entry->path());
                }
                ++entry;
            });
            if (entry != entries.end()) {
                throw Error(
                    fmt::format("layer {} has changed since it was first read", position + 1));
            }
        }
        if (writer) {
            writer->finish();
        }
    }

    std::string make_index(const DataMap& map) {
        std::vector<const LayerRecord*> reusable;
        std::set<std::string_view> seen;
        for (const LayerRecord& record : records_) {
            if (!record.key.empty() && seen.insert(record.key).second) {
                reusable.push_back(&record);
            }
        }
        return reusable.empty() ? "" : write_index(reusable, map, settings_);
    }

    const ConvertRequest& request_;
    const ConvertSettings& settings_;
    int fd_;
    const ProgressCheck check_progress_ = [this] { check_progress(); };
    std::vector<size_t> representative_;
    /// By position; empty for a repeat.
    std::vector<LayerRecord> records_;
    std::vector<bool> from_relative_;
    Catalog catalog_;
    ImageWriter image_;
    std::optional<Entry> config_;
    Fd relative_fd_;
    DataMap relative_map_;
    /// During the first pass over the layers.
    std::optional<ReadAhead> read_ahead_;
    std::optional<LayerReader> reader_;
    size_t reading_ = 0;
    Expansion expansion_;
    uint64_t total_bytes_ = 0;
    size_t layers_opened_ = 0;
    uint64_t reused_bytes_ = 0;
};

}  // namespace

std::vector<size_t> layers_to_open(const ConvertRequest& request) {
    const std::set<std::string> shared = shared_layers(request);
    const std::vector<size_t> representative = representatives(request.layers);
    std::vector<size_t> positions;
    for (size_t position = request.layers.size(); position-- > 0;) {
        if (representative[position] == position &&
            !shared.contains(reuse_key(request.layers[position]))) {
            positions.push_back(position);
        }
    }
    return positions;
}

ConvertResult convert(const ConvertRequest& request, int out_fd) {
    check_layers(request.layers);
    ConvertResult result;
    {
        const StageClock clock("parse");
        result = Conversion(request, out_fd).run();
    }
    log::debug("CPU time by stage: " + StageClock::take_summary());
    return result;
}

}  // namespace brolga::parallax
