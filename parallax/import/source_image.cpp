#include "parallax/import/source_image.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <future>
#include <set>

#include "base/atomic_file.hpp"
#include "base/log.hpp"
#include "base/text.hpp"
#include "parallax/common/errors.hpp"
#include "parallax/common/progress.hpp"
#include "parallax/image_file/image_file.hpp"
#include "parallax/import/relatives.hpp"

namespace brolga::parallax {

SourceImage::SourceImage(Source& source, const Options& options)
    : source_(source), options_(options), digest_(source.digest) {
    const std::string text = source.manifest(digest_);
    const Manifest top = parse_manifest(text);
    if (!top.is_index) {
        return;
    }
    indexes_[digest_] = text;
    const std::vector<Descriptor> images = images_of(top, [&](const std::string& inner) {
        return std::optional(indexes_[inner] = source.manifest(inner));
    });
    const Platform platform = parse_platform(options.platform);
    const auto chosen = choose_image(images, platform);
    if (!chosen) {
        std::set<std::string> offered;
        for (const Descriptor& image : images) {
            offered.insert(image.platform.value_or(Platform{}).str());
        }
        throw Error(fmt::format("{} has no image for {}; it has: {}", quote(source.name),
                                platform.str(), joined({offered.begin(), offered.end()}, ", ")),
                    "to import it for other nodes, use \"brolga pull --platform\"");
    }
    digest_ = chosen->digest;
}

void SourceImage::save_indexes(const Store& store) const {
    for (const auto& [digest, text] : indexes_) {
        if (!store.index(digest)) {
            store.write("indexes", digest_hex(digest), text);
        }
    }
}

void SourceImage::read_documents() {
    if (!config_.empty()) {
        return;
    }
    manifest_text_ = source_.manifest(digest_);
    manifest_ = parse_manifest(manifest_text_);
    if (manifest_.is_index) {
        throw Error(quote(source_.name) + " is damaged: its index lists an index as an image");
    }
    config_ = source_.config(manifest_.config);
    summary_ = summarise_config(config_);
    // Refused now, it costs no download; once stored, it would fail every launch.
    parse_image_config(config_);
    if (!source_.file && summary_.diff_ids.size() != manifest_.layers.size()) {
        throw Error(fmt::format("{} is damaged: it has {} layers, but its configuration lists {}",
                                quote(source_.name), manifest_.layers.size(),
                                summary_.diff_ids.size()));
    }
    if (const Platform wanted = parse_platform(options_.platform);
        !wanted.runs(summary_.platform)) {
        const std::string message = fmt::format("{} is for {}, not {}", quote(source_.name),
                                                summary_.platform.str(), wanted.str());
        if (!options_.platform.empty() || summary_.platform.os == "windows") {
            throw Error(message);
        }
        log::warn(message);
    }
}

ConvertResult SourceImage::write(int fd, const std::string& scratch_directory) {
    read_documents();
    if (source_.file) {
        log::info("rewriting " + source_.name);
        return rewrite_image_file(*source_.file, fd, options_.conversion, &interrupted);
    }
    return convert_layers({}, fd, scratch_directory);
}

ConvertResult SourceImage::write(Generation& generation, const Search* search) {
    if (source_.file || search == nullptr) {
        return write(generation.fd(), generation.directory());
    }
    Relatives relatives(generation.image(), *search, options_);
    ConvertRequest request;
    if (const auto base = relatives.best_base()) {
        request.base = generation.rest_on(*base, options_);
    }
    relatives.offer_blocks(request);
    try {
        return convert_layers(std::move(request), generation.fd(), generation.directory());
    } catch (const DamagedBase& damage) {
        log::warn(fmt::format("{}; reading its layers again", damage.what()));
        generation.drop_base();
        return write(generation.fd(), generation.directory());
    }
}

ConvertResult SourceImage::convert_layers(ConvertRequest request, int fd,
                                          const std::string& scratch_directory) {
    request.config_json = config_;
    request.settings = options_.conversion;
    request.spool_directory = options_.temporary_directory();
    request.cancel = &interrupted;
    const size_t below = request.base ? request.base->layers : 0;
    for (size_t position = below; position < manifest_.layers.size(); ++position) {
        const Descriptor& layer = manifest_.layers[position];
        request.layers.push_back({layer.digest, layer.size, summary_.diff_ids[position],
                                  layer.estargz, [this, &layer] { return source_.open(layer); }});
    }
    std::vector<Descriptor> needed;
    uint64_t bytes = 0;
    for (const size_t position : layers_to_open(request)) {
        needed.push_back(manifest_.layers[below + position]);
        bytes += needed.back().size;
    }
    log::info(fmt::format("importing {}: {} in {} {}layer{}", source_.name, human_size(bytes),
                          needed.size(), request.base || request.relative ? "new " : "",
                          needed.size() == 1 ? "" : "s"));
    Progress progress(source_.name);
    const Deadline deadline = Deadline::after(options_.import_timeout);
    request.on_progress = [&](const ConvertProgress& now) {
        progress.update(now.done_bytes, now.total_bytes);
        if (deadline.passed()) {
            throw Error(fmt::format("importing {} took more than the limit of {} s",
                                    quote(source_.name), options_.import_timeout.count()));
        }
    };
    source_.expect(needed, scratch_directory);
    return convert(request, fd);
}

ImageRecord SourceImage::record() {
    read_documents();
    return {.digest = digest_,
            .platform = summary_.platform.str(),
            .manifest = manifest_text_,
            .config = config_,
            .origin = source_.name};
}

}  // namespace brolga::parallax
