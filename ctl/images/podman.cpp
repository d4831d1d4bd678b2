#include <fmt/core.h>

#include "base/fd.hpp"
#include "base/log.hpp"
#include "base/process.hpp"
#include "ctl/stores.hpp"
#include "edf/site.hpp"
#include "parallax/podman/view.hpp"
#include "parallax/pull/pull.hpp"
#include "parallax/upkeep/listing.hpp"

namespace brolga::ctl {

namespace {

struct {
    std::string store;
    bool print_configuration = false;
    std::vector<std::string> words;
} given;

/// Podman sees only whole images. Any word may be the image, as only Podman knows its options.
void repair_named_images(const parallax::Options& options) {
    for (const parallax::Store& store : stores_to_read(options, false)) {
        parallax::Listing broken = parallax::list_store(store);
        std::erase_if(broken.images,
                      [](const auto& image) { return !image.is_derived || !image.lacks_base; });
        for (size_t index = 0; !broken.images.empty() && index < given.words.size(); ++index) {
            parallax::Selection chosen;
            try {
                chosen = select(broken, given.words[index], options.variables);
                for (const parallax::ListedImage* image : chosen.images) {
                    parallax::repair_if_needed(image->digest, options);
                }
            } catch (const Error& error) {
                (chosen.images.empty() ? log::debug : log::warn)(error.what());
            }
        }
    }
}

int run() {
    const parallax::Options options = store_options(given.store);
    const edf::Site site = edf::load_site(edf::default_site_directory(options.variables));
    if (given.words.empty() && !given.print_configuration) {
        throw UsageError("no Podman command given", "try \"brolga podman images\"");
    }
    repair_named_images(options);
    const std::string path = parallax::update_podman_view(options, site.runtime.squashfuse);
    if (given.print_configuration) {
        fmt::print("{}", read_file(path, 1 << 20));
        return 0;
    }
    // Podman takes our place, so that it gets the terminal, signals and descriptors unchanged.
    Variables variables = current_variables();
    variables["CONTAINERS_STORAGE_CONF"] = path;
    given.words.insert(given.words.begin(), site.podman.path);
    execute(given.words, variables);
    return 1;
}

const Registration registration({
    .name = "podman",
    .group = images_group,
    .summary = "Run Podman so that it sees the stored images",
    .examples = {"brolga podman images", "brolga podman run --rm -it ubuntu:24.04 bash",
                 "brolga podman --storage-conf > storage.conf"},
    .arguments = {store_argument(&given.store, "all of yours"),
                  {"--storage-conf", &given.print_configuration,
                   "Only print a file for CONTAINERS_STORAGE_CONF, which shows today's images"}},
    .rest = &given.words,
    .run = run,
});

}  // namespace
}  // namespace brolga::ctl
