#pragma once

#include <map>
#include <string>
#include <vector>

// What the hook writes into a container's root, and how an image saved from it is rid of that.
namespace brolga::hooks {

struct ContainerEdits;
class ImageLibraries;

/// Writes the links, and the loader's cache or path file, into the image's root.
void register_libraries(const ContainerEdits& edits, ImageLibraries& image);
/// Where that puts the forwarder for a library with companions.
std::string forwarder_path(const std::string& name);

/// What the hooks left in a container's root, which an image saved from it must not keep.
struct Residue {
    std::vector<std::string> added;
    /// The contents that changed files should have again.
    std::map<std::string, std::string> restored;
};

Residue residue_in(const std::string& root);

}  // namespace brolga::hooks
