#pragma once

#include <deque>
#include <memory>
#include <string>

#include "parallax/common/convert_settings.hpp"
#include "parallax/layers/layer.hpp"
#include "parallax/layers/layer_stream.hpp"

namespace brolga::parallax {

struct ReadAheadLimits {
    /// How many layers may be decompressed beside the one that is being converted.
    unsigned layers = 0;
    /// Where their bytes wait, in nameless files, and how many may in all.
    std::string directory;
    uint64_t bytes = 0;
};

/// What this job's CPUs can use and `directory` can spare, after `download_bytes` of layers have
/// become an image. No layers if the directory is missing, nearly full or on a network.
ReadAheadLimits read_ahead_limits(const ConvertSettings& settings, const std::string& directory,
                                  uint64_t download_bytes);

/// Decompresses and checks layers before their turn, since one layer keeps only about four cores
/// busy. The converter still sees one layer after another, each with the bytes and the faults of a
/// `LayerStream`, so the image cannot depend on what was read ahead.
class ReadAhead {
public:
    ReadAhead(std::deque<const Layer*> layers, ReadAheadLimits limits);
    ~ReadAhead();

    /// The next of the layers. It must not outlive this object.
    std::unique_ptr<TarStream> next_layer();
    /// Starts on more layers if earlier ones have ended. Call it often.
    void top_up();

private:
    struct Shared;
    class EarlyStream;

    std::unique_ptr<Shared> shared_;
    std::deque<std::unique_ptr<EarlyStream>> started_;
    std::deque<const Layer*> waiting_;
};

}  // namespace brolga::parallax
