#pragma once

#include <array>
#include <string>

// Whether, and where, writable layers go to a node's disk although the site has named no place.
namespace brolga::runtime {

/// In the order of preference. The package makes the first; a job is likeliest to clear the last.
constexpr std::array<const char*, 3> usual_layer_parents{"/var/tmp/brolga", "/var/tmp", "/tmp"};

/// Whether the kernel lets users mount an overlay at all, as it does from Linux 5.11.
bool kernel_has_users_overlay();

/// Whether the kernel's overlay could have its upper layer on a disk, but not in memory.
bool overlay_needs_disk();

/// Why a layer must not be put in `parent` unasked, such as "is mounted noexec". Empty if it may.
std::string objection_to_layers(const std::string& parent);

}  // namespace brolga::runtime
