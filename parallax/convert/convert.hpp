#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/error.hpp"
#include "parallax/common/convert_settings.hpp"
#include "parallax/layers/layer.hpp"
#include "parallax/squashfs/convert_result.hpp"
#include "parallax/squashfs/thin.hpp"

// Flattening an image's layers into SquashFS in one pass. See docs/internals/storage.md.
namespace brolga::parallax {

struct ConvertProgress {
    /// The position in `layers` of the blob that is being read, and how much of it has been.
    size_t layer = 0;
    uint64_t layer_bytes = 0;
    /// Blob bytes read so far, of all that are known to be needed.
    uint64_t done_bytes = 0;
    uint64_t total_bytes = 0;
};

/// A stored image whose finished blocks may be copied. One that is damaged, has gone, shares no
/// layer or was written with other settings does no harm: its layers are opened instead.
struct Relative {
    std::string image_path;
    /// The `ConvertResult::index` that came with that file.
    std::string index;
};

/// A stored image on which the new one rests, as a thin file.
struct ThinBase {
    /// Its own bases, and then itself.
    std::vector<BaseLink> files;
    /// How many layers it stands for.
    size_t layers = 0;
};

/// The tables of a `ThinBase` cannot be used.
class DamagedBase : public Error {
public:
    using Error::Error;
};

struct ConvertRequest {
    /// Oldest first, as in a manifest; only those above any base.
    std::vector<Layer> layers;
    /// The image's configuration, which is embedded at `embedded_config_path` unless empty.
    std::string config_json;
    ConvertSettings settings;
    /// It must have been written with the same compressor and block size.
    std::optional<ThinBase> base;
    std::optional<Relative> relative;
    /// Stores the data of files that later layers hide too, so that each layer can be put together
    /// again.
    bool keep_hidden_data = false;
    /// With many CPUs, layers are decompressed side by side into nameless files here, if it suits.
    std::string spool_directory;
    /// Called often, on the thread that called `convert`. It may throw.
    std::function<void(const ConvertProgress&)> on_progress;
    /// Once true, `convert` throws `Cancelled` within a fraction of a second.
    const std::atomic<bool>* cancel = nullptr;
};

/// The positions in `request.layers` that `convert` will open, in that order: newest first, a
/// repeated layer once, none that the relative supplies. Seldom, it goes on to open others.
std::vector<size_t> layers_to_open(const ConvertRequest& request);

/// Writes the image to `out_fd`, an empty regular file open for reading and writing, and does not
/// sync it. If this throws, the file holds nothing of use. No thread outlives the call.
ConvertResult convert(const ConvertRequest& request, int out_fd);

}  // namespace brolga::parallax
