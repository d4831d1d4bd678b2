#pragma once

#include <map>
#include <optional>
#include <string>

#include "parallax/convert/convert.hpp"
#include "parallax/source/source.hpp"
#include "parallax/store/store.hpp"

namespace brolga::parallax {

/// A source's image for one platform.
class SourceImage {
public:
    /// Reads the source's indexes, and chooses the image.
    SourceImage(Source& source, const Options& options);

    Source& source() const { return source_; }
    /// Of the chosen image's manifest.
    const std::string& digest() const { return digest_; }
    /// The indexes that lead to it, by digest.
    const std::map<std::string, std::string>& indexes() const { return indexes_; }
    /// Copies them, so that their digests find it with no network.
    void save_indexes(const Store& store) const;

    /// What a store records of it, less what depends on the conversion.
    ImageRecord record();
    /// Writes it to an empty file. Downloads may be spooled in `scratch_directory`.
    ConvertResult write(int fd, const std::string& scratch_directory,
                        std::optional<ReuseBase> base = {});

private:
    void read_documents();

    Source& source_;
    const Options& options_;
    std::map<std::string, std::string> indexes_;
    std::string digest_;
    std::string manifest_text_;
    Manifest manifest_;
    std::string config_;
    ConfigSummary summary_;
};

}  // namespace brolga::parallax
