#include "parallax/push/push.hpp"

#include <fmt/core.h>

#include "base/log.hpp"
#include "base/text.hpp"
#include "ctl/stores.hpp"

namespace brolga::ctl {

namespace {

struct {
    std::string image;
    std::string destination;
    std::string store;
    std::string platform;
    bool force = false;
} given;

int run() {
    const parallax::Destination destination = parallax::parse_destination(given.destination);
    parallax::Options options = store_options(given.store);
    options.platform = given.platform;
    const parallax::Pushed pushed = parallax::push(given.image, destination, options, given.force);
    log::info(fmt::format("pushed {} to {}: sent {} of {}", given.image, given.destination,
                          human_size(pushed.bytes_sent), human_size(pushed.bytes)));
    fmt::print("{}\n", pushed.digest);
    return 0;
}

const Registration registration({
    .name = "push",
    .group = images_group,
    .summary = "Send an image to a registry, an OCI layout or an archive, and print its digest",
    .examples = {"brolga push my-pytorch ghcr.io/team/pytorch:1",
                 "brolga push ./app.sqsh docker-archive:app.tar"},
    .arguments = {{"IMAGE", &given.image, "A stored name or digest, or a .sqsh or .sif file", "",
                   true},
                  {"DESTINATION", &given.destination,
                   "REGISTRY/NAME:TAG, oci:DIR, oci-archive:FILE or docker-archive:FILE", "", true},
                  platform_argument(&given.platform),
                  store_argument(&given.store, "all of yours"),
                  {"-f,--force", &given.force, "Replace the archive if it exists"}},
    .run = [] { return interruptibly(run); },
});

}  // namespace
}  // namespace brolga::ctl
