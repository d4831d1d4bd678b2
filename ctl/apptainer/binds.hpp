#pragma once

#include <string>
#include <string_view>
#include <vector>

// Apptainer's two ways of writing a bind mount.
namespace brolga::ctl::apptainer {

struct Bind {
    std::string source;
    /// Empty for the source's own path.
    std::string target;
    bool read_only = false;

    bool operator==(const Bind&) const = default;
};

/// The value of --bind: "SOURCE[:TARGET[:ro|rw]],...". A backslash protects a comma or a colon.
std::vector<Bind> parse_binds(std::string_view list);
/// The value of --mount: one line of CSV, such as "type=bind,source=/a,target=/b,readonly".
Bind parse_mount(std::string_view line);

}  // namespace brolga::ctl::apptainer
