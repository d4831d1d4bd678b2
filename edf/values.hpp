#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "edf/environment.hpp"

// The syntax of paths, mounts, devices and images. The `parse_` functions take what a user typed,
// and give templates with the host's variables filled in. The `verify_` functions say whether such
// a result is well formed, wherever it came from. All throw an Error with no location.
namespace brolga::edf {

/// Without repeated or trailing slashes and "." parts.
std::string tidy_path(std::string_view path);
/// A substituted template as an absolute path, unless it starts with a variable.
std::string absolute_path(const std::string& path, const Context& context);
/// Replaces a leading "~" or "~user" in a typed template.
std::string with_home(const std::string& text, const Context& context);
void verify_path(std::string_view path, std::string_view what);

std::string parse_workdir(const std::string& text, const Context& context);

/// Nothing if the whole entry is a variable that is empty.
std::optional<Mount> parse_mount(const std::string& text, const Context& context);
/// Whether a flag is one for the kernel's tmpfs, such as "size=1G".
bool is_tmpfs_option(const std::string& flag);
void verify_mount(const Mount& mount);
/// The form in which an EDF would give it.
std::string to_string(const Mount& mount);

void verify_device(std::string_view device);
void verify_variable_name(std::string_view name);
void verify_annotation_key(std::string_view key);

std::string parse_image(const std::string& text, const Context& context);
void verify_image(std::string_view image);
/// The path that an image source reads, perhaps followed by ":TAG", if it reads one.
std::optional<std::string> image_path(std::string_view image);
/// The same image, with Docker Hub spelt out if it is a short name.
std::string qualified_image(std::string_view image);
/// "REGISTRY/REPOSITORY" for any spelling of a reference; nothing for an image on this machine.
std::optional<std::string> image_repository(std::string_view image);

}  // namespace brolga::edf
