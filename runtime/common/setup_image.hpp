#pragma once

#include <functional>
#include <string>
#include <vector>

#include "edf/site.hpp"
#include "parallax/pull/acquire.hpp"
#include "runtime/common/container.hpp"
#include "runtime/common/request.hpp"

// The image that an EDF's [setup] stands for, at submission and on the nodes alike.
namespace brolga::runtime {

/// Gives a fresh request its `setup_digests`.
void settle_setup(Request& request);

/// For each table, what its result is found by in a store.
std::vector<std::string> setup_keys(const Request& request, const parallax::Image& base);

/// No container starts on this host, so nothing is known about the commands.
class SetupUnavailable : public Error {
public:
    using Error::Error;
};

/// The image that the request's [setup] makes of `base`. If no store has it, calls `before_work`
/// and has a helper make it, with the commands' output on our stderr.
parallax::AcquiredImage acquire_setup_image(const Request& request, const parallax::Image& base,
                                            const edf::Site& site, const parallax::Options& options,
                                            const std::function<void()>& before_work = {});

/// To that helper.
struct SetupWanted {
    std::string request;
    parallax::Image base;
    std::string site_directory;
    /// The user's, which choose the stores.
    Variables variables;
};
BROLGA_MESSAGE(SetupWanted, request, base, site_directory, variables);

struct SetupAnswer {
    /// Why no container starts here; empty if the image has been made.
    std::string obstacle;
};
BROLGA_MESSAGE(SetupAnswer, obstacle);

}  // namespace brolga::runtime
