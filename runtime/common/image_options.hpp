#pragma once

#include "base/variables.hpp"
#include "edf/site.hpp"
#include "parallax/pull/acquire.hpp"

namespace brolga::runtime {

/// The stores, pull policy and time limits for a user with these variables.
parallax::Options image_options(const edf::Site& site, const Variables& given);

/// Followed by the name of a variable that chooses a store: its value where the job was submitted.
/// Slurm passes on names that start with SLURM even under --export=NONE.
inline constexpr const char* store_variable_prefix = "SLURM_BROLGA_STORE_";

/// Those of `variables` that choose the stores, with any that --export has dropped put back.
Variables store_variables(const edf::Site& site, const Variables& variables);

/// The one spelling of a store's directory, by which `Options::store_kinds` knows it.
std::string store_directory(const std::string& path);

}  // namespace brolga::runtime
