#pragma once

#include <string>
#include <vector>

#include "base/fd.hpp"

namespace brolga::mounter {

/// The stores whose files the kernel may read, from plugstack.conf.
struct SiteStores {
    std::vector<std::string> paths;
    /// The account that may own their files, beside root.
    uid_t owner = 0;
};

/// Takes absolute paths, and owner=NAME.
SiteStores parse_site_stores(const std::vector<std::string>& arguments);

/// Opens a file in the first store that has it. Throws unless only admins can have written that
/// file, or put it at its path.
Fd open_site_file(const SiteStores& stores, const std::string& relative);

}  // namespace brolga::mounter
