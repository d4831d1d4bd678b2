#pragma once

#include <string>

#include "edf/faults.hpp"
#include "edf/site.hpp"

// What a site forbids. Those that take plain text throw an Error with no location.
namespace brolga::edf {

void enforce_locks(const Environment& environment, const Site& site, Faults& faults);
void enforce_image(const std::string& image, const Site& site);
void enforce_mount_source(const std::string& source, const Origin& origin, const Site& site);
void enforce_mount_target(const std::string& target, const Origin& origin, const Site& site);

}  // namespace brolga::edf
