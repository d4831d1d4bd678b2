#include "parallax/layers/layer_reader.hpp"

#include <fmt/core.h>

#include "base/text.hpp"
#include "parallax/common/errors.hpp"

namespace brolga::parallax {

namespace {

constexpr std::string_view whiteout_prefix = ".wh.";
constexpr std::string_view aufs_prefix = ".wh..wh.";
constexpr std::string_view opaque_marker = ".wh..wh..opq";

bool belongs_to_estargz(std::string_view path) {
    return path == "stargz.index.json" || path == ".prefetch.landmark" ||
           path == ".no.prefetch.landmark";
}

}  // namespace

LayerReader::LayerReader(const Layer& layer, std::unique_ptr<TarStream> stream,
                         const ConvertLimits& limits, Expansion earlier,
                         ProgressCheck check_progress)
    : layer_(layer),
      limits_(limits),
      earlier_(earlier),
      check_progress_(std::move(check_progress)),
      stream_(std::move(stream)) {}

Expansion LayerReader::expansion() const {
    return {earlier_.blob_bytes + blob_bytes(), earlier_.tar_bytes + tar_bytes_};
}

void LayerReader::check(Expansion total) const {
    if (total.tar_bytes > limits_.max_bytes) {
        throw BadInput("the image expands past the limit of " + human_size(limits_.max_bytes));
    }
    if (total.tar_bytes > limits_.ratio_allowance &&
        (total.tar_bytes - limits_.ratio_allowance) / std::max<uint64_t>(total.blob_bytes, 1) >=
            limits_.max_ratio) {
        throw BadInput(
            fmt::format("it expands like a decompression bomb, past the limit of {} plus {} times "
                        "the download",
                        human_size(limits_.ratio_allowance), limits_.max_ratio),
            "look for a huge file of zeros, such as the /var/log/lastlog that useradd leaves "
            "without -l");
    }
}

std::string_view LayerReader::next_chunk() {
    const std::string_view chunk = stream_->next(check_progress_);
    tar_bytes_ += chunk.size();
    check(expansion());
    return chunk;
}

bool LayerReader::next(Header& header) {
    while (tar_.next(header)) {
        // Members that are dropped count too, or there could be no end to them.
        check_entry_count(++members_, limits_);
        // A bomb that states its size need not be inflated. Part of it may be in hand already.
        if (layer_.size != 0 && tar_.stored_size() > tar_bytes_) {
            check({earlier_.blob_bytes + layer_.size, earlier_.tar_bytes + tar_.stored_size()});
        }
        if (interpret(header)) {
            return true;
        }
    }
    // The digests cover whatever follows the archive's end.
    while (!next_chunk().empty()) {
    }
    return false;
}

/// False for a member that has no bearing on the image.
bool LayerReader::interpret(Header& header) const {
    header.path = normalise_path(header.path);
    if (header.kind == Kind::hard_link) {
        header.link = normalise_path(header.link);
    }
    if (header.path.empty() && header.kind != Kind::directory) {
        throw BadInput("it tries to replace the root directory with something else");
    }
    if (layer_.estargz && belongs_to_estargz(header.path)) {
        return false;
    }
    if (header.path.find(whiteout_prefix) == std::string::npos) {
        return true;
    }
    const auto [parent, name] = split_path(header.path);
    if (parent.starts_with(aufs_prefix)) {
        // Hard links may point here. The tree drops the directory once they are bound.
        return true;
    }
    if (parent.starts_with(whiteout_prefix) || parent.find("/.wh.") != std::string_view::npos) {
        return false;
    }
    if (name == opaque_marker) {
        header.kind = Kind::opaque;
        header.path.resize(parent.size());
    } else if (name.starts_with(aufs_prefix)) {
        return false;
    } else if (name.starts_with(whiteout_prefix)) {
        const std::string_view removed = name.substr(whiteout_prefix.size());
        if (removed.empty() || removed == "." || removed == "..") {
            throw BadInput(fmt::format("the whiteout {} names no file", shown_path(header.path)));
        }
        header.kind = Kind::whiteout;
        header.path.erase(header.path.size() - name.size(), whiteout_prefix.size());
    }
    return true;
}

}  // namespace brolga::parallax
