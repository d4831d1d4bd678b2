#pragma once

#include "base/variables.hpp"
#include "edf/site.hpp"
#include "parallax/parallax.hpp"

namespace brolga::runtime {

/// The stores, pull policy and time limits for a user with these variables. Touches no file.
parallax::Options image_options(const edf::Site& site, const Variables& variables);

/// The one spelling of a store's directory, by which `Options::store_kinds` knows it.
std::string store_directory(const std::string& path);

}  // namespace brolga::runtime
