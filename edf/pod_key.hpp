#pragma once

namespace brolga::edf {

/// An EDF's key "pod" is short for this annotation, and so is inherited and expanded as those are.
/// pod/ takes it out again when it reads the manifest.
inline constexpr const char* pod_annotation = "io.brolga.pod";

}  // namespace brolga::edf
