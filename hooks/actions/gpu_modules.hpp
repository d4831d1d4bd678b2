#pragma once

namespace brolga::hooks {

/// Has NVIDIA's set-user-id helper load the module that CUDA would load through it, and that it
/// cannot from inside a user namespace. Call it before entering one.
void load_gpu_modules();

}  // namespace brolga::hooks
