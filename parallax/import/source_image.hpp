#pragma once

#include <map>
#include <optional>
#include <string>

#include "parallax/convert/convert.hpp"
#include "parallax/import/publish.hpp"
#include "parallax/source/source.hpp"
#include "parallax/store/store.hpp"

namespace brolga::parallax {

/// A source's image for one platform.
class SourceImage final : public NewImage {
public:
    /// Reads the source's indexes, and chooses the image.
    SourceImage(Source& source, const Options& options);

    Source& source() const { return source_; }
    const std::string& name() const override { return source_.name; }
    const std::string& digest() const override { return digest_; }
    /// The indexes that lead to it, by digest.
    const std::map<std::string, std::string>& indexes() const { return indexes_; }
    /// Copies them, so that their digests find it with no network.
    void save_indexes(const Store& store) const;

    ImageRecord record() override;
    ConvertResult write(Generation& generation, const Search* search) override;
    /// Writes all of it to an empty file. Downloads may be spooled in `scratch_directory`.
    ConvertResult write(int fd, const std::string& scratch_directory);

private:
    void read_documents();
    /// `request` comes with any base and relative.
    ConvertResult convert_layers(ConvertRequest request, int fd,
                                 const std::string& scratch_directory);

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
