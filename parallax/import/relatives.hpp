#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "parallax/convert/convert.hpp"
#include "parallax/import/search.hpp"
#include "parallax/store/image_use.hpp"

namespace brolga::parallax {

/// True for a site store, under any spelling of its directory. What is pulled into one is flat, so
/// that each node of a wide job has only one file to open and mark.
bool wants_flat_images(const Store& store, const Options& options);

/// The stored images that start with the same layer as a new one, have its compressor, and whose
/// blocks may go into its store.
class Relatives {
public:
    Relatives(const StoredImage& image, const Search& search, const Options& options);

    /// The largest imported one whose layers are all the new image's, and on which that may rest.
    std::optional<StoredImage> best_base() const;
    /// Gives `request` the one that shares the most layers above its base, to copy from; the
    /// newest, of equals. That one is kept while this object lives.
    void offer_blocks(ConvertRequest& request);

    /// Lets later images find a stored one.
    static void enlist(const StoredImage& image);

private:
    struct Candidate {
        StoredImage image;
        size_t shared_layers;
        bool has_no_others;
    };
    void consider(const Store& store, const std::string& digest);

    const StoredImage image_;
    const Options& options_;
    const std::vector<std::string> diff_ids_;
    const std::vector<Descriptor> layers_;
    std::vector<Candidate> candidates_;
    std::set<std::string> considered_;
    std::optional<ImageUse> use_;
};

}  // namespace brolga::parallax
