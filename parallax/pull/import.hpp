#pragma once

#include <map>
#include <memory>
#include <string>

#include "parallax/pull/search.hpp"
#include "parallax/source/source.hpp"
#include "parallax/store/lease.hpp"
#include "parallax/store/marks.hpp"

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

    /// Converts it into `store`, reusing the blocks of a related image in the stores, unless
    /// `is_stored` says that another process has. To `repair`, it reuses nothing and supersedes the
    /// stored copy. `hold` is set before the image can be seen. This object keeps the image's
    /// lease.
    std::optional<ImageRecord> publish(const Store& store, const Search& search, bool repair,
                                       const std::function<bool()>& is_stored,
                                       std::shared_ptr<Hold>& hold);

    /// Looks for the published image's SBOMs, and stores them beside it. A fault is only a warning.
    void keep_sboms(const Store& store) const;

private:
    void read_documents();
    ImageRecord convert_into(const Store& store, const Search& search, bool repair,
                             std::shared_ptr<Hold>& hold);

    Source& source_;
    const Options& options_;
    std::map<std::string, std::string> indexes_;
    std::string digest_;
    std::string manifest_text_;
    Manifest manifest_;
    std::string config_;
    ConfigSummary summary_;
    std::unique_ptr<Lease> lease_;
};

}  // namespace brolga::parallax
