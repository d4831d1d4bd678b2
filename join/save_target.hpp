#pragma once

#include <sys/stat.h>

#include <optional>
#include <string>

#include "base/variables.hpp"

// What the plugin and the helper agree on about the file that a container is saved to.
namespace brolga::join {

/// The helper's descriptor on which the last task asks for the save, if the step has one.
inline constexpr int saver_fd = 5;

/// From an srun with several nodes, none of which knows whether the step has succeeded: the image
/// goes to this path, and srun puts it in place of the older one. If the path ends in
/// `changes_suffix`, only the changes go there, and srun makes the image.
inline constexpr const char* save_pending_variable = "SLURM_BROLGA_SAVE_PENDING";
inline constexpr const char* changes_suffix = ".changes";
/// From salloc, whose option serves many steps: the `file_version` that the first may replace.
inline constexpr const char* save_replaces_variable = "SLURM_BROLGA_SAVE_REPLACES";

/// Whether the step saves its container, and this is the node that does it.
bool saves_on_this_node(const Variables& variables);

/// The image at `path`, if there is one. Throws if something is there that a save must not replace.
std::optional<struct stat> image_to_replace(const std::string& path);

/// Differs once a file has been replaced or rewritten, and is the same on every node.
std::string file_version(const std::optional<struct stat>& file);

/// Whether the step has its option from salloc, and would lose an earlier step's changes by
/// replacing this file. A named container would not, as it has those changes too.
bool is_earlier_steps_image(const struct stat& file, const Variables& variables);

/// "DIR/NAME.sqsh" becomes "DIR/NAME.`label`.sqsh".
std::string path_beside(const std::string& path, const std::string& label);

/// The file that the step called `label` saves to. A `path` that ends in "/" names its directory.
std::string image_path(const std::string& path, const std::string& label);

/// Where the step that is called `label` has its changes until the image at `path` is whole.
std::string changes_path(const std::string& path, const std::string& label,
                         const Variables& variables);

/// Tells the user how to make the image from that file.
std::string restore_hint(const std::string& changes);

}  // namespace brolga::join
