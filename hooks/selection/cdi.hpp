#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

// The site's Container Device Interface files. Podman applies them, and alone decides whether one
// is valid; Brolga only looks at what they name.
namespace brolga::hooks {

struct CdiFile {
    std::string path;
    /// Its plain values by their own key, such as "hostPath", wherever they stand.
    std::map<std::string, std::vector<std::string>, std::less<>> values;

    const std::vector<std::string>& all(std::string_view key) const;
    /// A library, device or hook that it names and the host lacks, as after a driver update.
    std::optional<std::string> missing_file() const;
};

/// In Podman's order: a later file has precedence.
std::vector<std::string> cdi_paths();
/// From JSON, or from YAML that has each value on its key's line. Throws for faulty JSON.
CdiFile parse_cdi_file(const std::string& path, const std::string& text);

/// The "nvidia.com/gpu" of "nvidia.com/gpu=all"; empty for a device node's path.
std::string cdi_kind(const std::string& device);
/// The readable files that describe devices of this one's kind. They are read once.
const std::vector<CdiFile>& cdi_files_for(const std::string& device);

}  // namespace brolga::hooks
