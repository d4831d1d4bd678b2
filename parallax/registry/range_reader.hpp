#pragma once

#include "parallax/registry/client.hpp"

namespace brolga::parallax {

struct RangeResult {
    enum class Kind {
        /// The range may still have been cut short.
        answered,
        /// Another attempt may succeed.
        failed,
        /// The server wants fewer requests.
        busy,
        /// The server does not give ranges, or gives wrong ones.
        refused
    };
    Kind kind = Kind::answered;
    std::string reason;
    std::chrono::seconds retry_after{0};
};

/// Fetches parts of one blob over a connection of its own. For one thread at a time.
class RangeReader {
public:
    using Sink = std::function<void(std::string_view)>;

    RangeReader(RegistryClient& client, const Descriptor& blob)
        : client_(client), blob_(blob), connection_(client.variables_) {}

    /// One attempt to give `sink` the bytes from `begin` up to `end`, and never any others.
    RangeResult read(uint64_t begin, uint64_t end, const Sink& sink,
                     const std::atomic<bool>& cancel);

private:
    RangeResult ask(uint64_t& position, uint64_t end, const Sink& sink,
                    const std::atomic<bool>& cancel);

    RegistryClient& client_;
    const Descriptor& blob_;
    Connection connection_;
    /// Where the registry last redirected to. It is used until it fails, so that the ranges do not
    /// count against the registry's own rate limit.
    std::optional<Url> storage_;
};

}  // namespace brolga::parallax
