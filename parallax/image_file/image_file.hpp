#pragma once

#include <atomic>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "parallax/common/convert_settings.hpp"
#include "parallax/oci/image.hpp"
#include "parallax/squashfs/convert_result.hpp"

// Images that are one file already: ours, Enroot's, plain SquashFS, and Apptainer's SIF.
namespace brolga::parallax {

/// Describes a .sqsh or .sif file, which is known by its contents, so that it can run in place.
/// Refuses one that is cut short or of another kind. A `config` takes the place of the file's own,
/// as does that of a Parallax store in which the file lies.
Image open_image_file(const std::string& path, std::optional<ImageConfig> config = {});

/// The offset and size of each SBOM in a SIF file.
std::vector<std::pair<uint64_t, uint64_t>> sif_sboms(const std::string& path);

/// Writes what `open_image_file` gave again in our own format, with its configuration embedded.
/// `out_fd` is as for `convert`.
ConvertResult rewrite_image_file(const Image& image, int out_fd,
                                 const ConvertSettings& settings = {},
                                 const std::atomic<bool>* cancel = nullptr);
/// The same, with this configuration in place of the image's.
ConvertResult rewrite_image_file(const Image& image, const std::string& config_json, int out_fd,
                                 const ConvertSettings& settings, const std::atomic<bool>* cancel);

/// Writes the tree under `root` as an image. Of anything mounted below `root`, only an empty
/// directory or file is kept. `left_out` names paths to omit, as the image would see them
/// ("/tmp/x"), and `replaced` gives other contents for regular files. Each file is one
/// version of itself, and one that never stops being rewritten is an error.
ConvertResult convert_directory(const std::string& root, const ImageConfig& config, int out_fd,
                                const ConvertSettings& settings = {},
                                const std::vector<std::string>& left_out = {},
                                const std::map<std::string, std::string>& replaced = {});

}  // namespace brolga::parallax
