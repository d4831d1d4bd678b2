#pragma once

#include <functional>
#include <string>

#include "edf/edf.hpp"
#include "join/protocol.hpp"
#include "parallax/pull/acquire.hpp"
#include "runtime/common/request.hpp"

namespace brolga::runtime {

/// A request made definite on one node, under the site's policy.
struct Plan {
    Request request;
    /// With the site's defaults, and nothing left to expand.
    edf::Environment environment;
    /// Empty for an environment with no image.
    parallax::AcquiredImage held;

    const parallax::Image& image() const { return held.image; }
};

/// Finds or imports the image, resolves the environment and checks it. `before_import` is called
/// if that may take long. Starts nothing, and mounts nothing. With `outlasts_step`, the image is
/// held for the whole job.
Plan make_plan(const Request& request, const join::Step& step, const edf::Site& site,
               const std::function<void()>& before_import = {}, bool outlasts_step = false);

/// The part of that which needs only the image's variables.
edf::Environment resolve_environment(const edf::Environment& requested, const join::Step& step,
                                     const edf::Site& site, const Variables& image);

}  // namespace brolga::runtime
