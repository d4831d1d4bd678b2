#include <fmt/core.h>

#include <list>

#include "base/text.hpp"
#include "ctl/sarusctl/stored_images.hpp"
#include "ctl/stores.hpp"
#include "parallax/store/given_names.hpp"
#include "parallax/upkeep/listing.hpp"

namespace brolga::ctl {

namespace {

struct {
    std::string image;
    std::string name;
    std::string store;
} given;

int run() {
    parallax::checked_given_name(given.name);
    const parallax::Options options = store_options(given.store);
    for (const parallax::Store& store : stores_to_read(options, !given.store.empty())) {
        const parallax::Listing listing = parallax::list_store(store);
        const parallax::Selection chosen = select(listing, given.image, options.variables);
        if (chosen.empty()) {
            continue;
        }
        // Through one of its names, the new name covers the other platforms too.
        const std::string& digest =
            chosen.names.empty() ? chosen.images[0]->digest : chosen.names[0].digest;
        const std::string& origin = chosen.names.empty() ? digest : chosen.names[0].origin;
        std::list<parallax::RunningMark> marks;
        for (const parallax::ListedImage* image : chosen.images) {
            marks.emplace_back(store, image->digest);
            if (!store.image_apart_from_bases(image->digest)) {
                throw Error(quote(given.image) + " is being removed", "pull it again");
            }
        }
        const auto target = parallax::Store::create(options.import_store, options);
        fmt::print("{} {}\n", parallax::give_name(target, given.name, digest, origin, options),
                   digest);
        return 0;
    }
    refuse_sarus_image(given.image, options);
    throw Error("no store has the image " + quote(given.image), "see \"brolga images\"");
}

const Registration registration({
    .name = "tag",
    .group = images_group,
    .summary = "Give a stored image a name, which jobs find before any registry is asked",
    .examples = {"brolga tag --store /shared/images nvcr.io/nvidia/pytorch:25.01-py3 ngc-pytorch"},
    .arguments = {{"IMAGE", &given.image, "A name, or a digest or its start", "", true},
                  {"NAME", &given.name, "The new name", "", true},
                  store_argument(&given.store, "your own")},
    .run = run,
});

}  // namespace
}  // namespace brolga::ctl
