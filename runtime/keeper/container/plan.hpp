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
    parallax::AcquiredImage acquired;
    /// The user's cache (parallax/common/user_cache.hpp); empty if nothing is to be remembered.
    std::string cache;

    /// For the commands of [setup]: the container gets nothing of the user's, the job's or the
    /// host's.
    bool is_sealed = false;

    const parallax::Image& image() const { return acquired.image; }
};

/// Is told what is about to be done, if that may take long.
using BeforeWork = std::function<void(const char* activity)>;

/// Finds, imports or sets up the image, resolves the environment and checks it. Starts nothing, and
/// mounts nothing. With `outlasts_step`, the image is marked as in use for the whole job.
Plan make_plan(
    const Request& request, const join::Step& step, const edf::Site& site,
    const BeforeWork& before_work = [](const char*) {}, bool outlasts_step = false);

/// The part of that which needs only the image's variables.
edf::Environment resolve_environment(const edf::Environment& requested, const join::Step& step,
                                     const edf::Site& site, const Variables& image);

/// Root's HOME is /root, unless the environment says otherwise.
void use_roots_home(edf::Environment& resolved);

}  // namespace brolga::runtime
