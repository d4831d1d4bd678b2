#pragma once

#include <map>
#include <memory>
#include <string>

#include "parallax/search.hpp"
#include "parallax/source/source.hpp"
#include "parallax/store/usage.hpp"

namespace brolga::parallax {

/// The conversion of a source's image for one platform.
class Import {
public:
    /// Reads the source's indexes, and chooses the image.
    Import(Source& source, const Options& options);

    /// Of the chosen image's manifest.
    const std::string& digest() const { return digest_; }
    /// The indexes that lead to it, by digest.
    const std::map<std::string, std::string>& indexes() const { return indexes_; }
    /// Copies them, so that their digests find it with no network.
    void save_indexes(const Store& store) const;

    /// Writes it to an empty file. Downloads may be spooled in `scratch_directory`.
    ConvertResult write(int fd, const std::string& scratch_directory,
                        std::optional<ReuseBase> base = {});
    /// After `write`.
    const std::string& config() const { return config_; }

    /// Converts it into `store`, whose lease on the image the caller holds, reusing the blocks of
    /// a related image in the stores. To `repair`, it reuses nothing and supersedes the
    /// stored copy. `hold` is set before the image can be seen.
    ImageRecord publish(const Store& store, const Search& search, bool repair,
                        std::shared_ptr<Hold>& hold);

    /// Looks for the published image's SBOMs, and stores them beside it. A fault is only a warning.
    void keep_sboms(const Store& store, bool holds_lease) const;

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
