#pragma once

#include <atomic>
#include <chrono>
#include <deque>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "parallax/layers/layer.hpp"
#include "parallax/oci/manifest.hpp"

namespace brolga::parallax {

/// Fetches the layer that is being converted, and the next few, each on its own thread.
///
/// Each has a small buffer in memory. Only while the converter is waiting for the network do the
/// later ones go on into nameless files, so a fast registry costs no disk.
class Downloads {
public:
    using Sink = std::function<void(std::string_view)>;
    /// What a download knows of the converter.
    struct Reader {
        const std::atomic<bool>& cancel;
        /// How long it has waited for this layer so far.
        std::function<std::chrono::steady_clock::duration()> time_starved;
    };
    using Fetch = std::function<void(const Descriptor&, const Sink&, const Reader&)>;

    Downloads(Fetch fetch, const std::vector<Descriptor>& expected, std::string spool_directory);
    ~Downloads();

    /// The stream must not outlive this object.
    std::unique_ptr<ByteStream> open(const Descriptor& layer);

private:
    struct Shared;
    class Download;

    std::unique_ptr<Shared> shared_;
    std::deque<Descriptor> waiting_;
    std::deque<std::unique_ptr<Download>> started_;
};

}  // namespace brolga::parallax
