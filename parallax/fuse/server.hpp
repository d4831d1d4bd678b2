#pragma once

#include <cstdint>
#include <string>

namespace brolga::parallax::fuse {

/// Mounts the SquashFS that starts `offset` bytes into `image`, and serves it until it is
/// unmounted. The caller must be allowed to mount, as it is in its own user and mount namespaces.
/// A request that meets damage fails with EIO, and the first few causes go to stdout.
/// `bytecode` is the path of a `BytecodeFile`, which need not exist.
void serve(const std::string& image, uint64_t offset, const std::string& target, bool is_stored,
           const std::string& bytecode = {});

}  // namespace brolga::parallax::fuse
