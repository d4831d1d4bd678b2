#pragma once

#include "parallax/registry/client.hpp"
#include "parallax/registry/downloads.hpp"

namespace brolga::parallax {

/// Downloads blobs as one stream each, and splits one of them at a time into ranges if its
/// connection is what the converter waits for. See docs/internals/storage.md.
class SplitDownloader {
public:
    explicit SplitDownloader(RegistryClient& client);

    /// Gives `sink` each of the blob's bytes once, in order. Several threads may call it.
    void download(const Descriptor& blob, const Downloads::Sink& sink,
                  const Downloads::Reader& reader);

private:
    class Transfer;

    RegistryClient& client_;
    const unsigned most_connections_;
    /// Held by the download that is split. One that finds ranges useless never gives it back.
    std::atomic<bool> turn_is_taken_ = false;
};

}  // namespace brolga::parallax
