#pragma once

namespace brolga::join {

/// Root in a user namespace with one id cannot give a file away or become another user, and package
/// managers do both. This seccomp filter makes such calls succeed and do nothing, for the calling
/// thread and all that it starts. The caller must have just entered that namespace.
void fake_root_calls();

}  // namespace brolga::join
