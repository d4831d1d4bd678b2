#include <fmt/core.h>

#include <set>

#include "base/text.hpp"
#include "ctl/json.hpp"
#include "ctl/stores.hpp"
#include "parallax/common/files.hpp"
#include "parallax/common/sha256.hpp"
#include "parallax/oci/reference.hpp"
#include "parallax/store/key_names.hpp"
#include "parallax/upkeep/listing.hpp"

#include "parallax/upkeep/verify.hpp"

namespace brolga::ctl {

namespace {

struct {
    std::vector<std::string> images;
    std::string store;
    bool json = false;
} given;

/// Every image that has been published, with its names. A listing would leave out damaged ones.
parallax::Listing published(const parallax::Store& store) {
    std::map<std::string, std::vector<parallax::NameRecord>> names;
    for (const parallax::NameRecord& name : store.names()) {
        for (const std::string& digest : store.manifests_of(name.digest)) {
            names[digest].push_back(name);
        }
    }
    parallax::Listing listing;
    for (const std::string& digest : store.image_digests()) {
        if (parallax::status_of(store.path(parallax::Store::record_file(digest)))) {
            listing.images.push_back({.digest = digest, .names = names[digest]});
        }
    }
    return listing;
}

/// Readers pass over a damaged name or index in silence, and its image then looks nameless.
std::vector<std::string> damaged_pointers(const parallax::Store& store) {
    std::set<std::string> suspects;
    for (const std::string directory : {"names/", "indexes/"}) {
        for (const std::string& file : parallax::list_directory(store.path(directory))) {
            if (!file.starts_with('.') &&
                (directory == "names/" || (parallax::is_sha256_digest("sha256:" + file) &&
                                           !store.index("sha256:" + file)))) {
                suspects.insert(directory + file);
            }
        }
    }
    for (const parallax::NameRecord& name : store.names()) {
        suspects.erase(parallax::Store::name_file(name.name));
    }
    std::vector<std::string> paths;
    for (const std::string& relative : suspects) {
        if (parallax::status_of(store.path(relative))) {
            paths.push_back(store.path(relative));
        }
    }
    return paths;
}

int run() {
    const parallax::Options options = store_options(given.store);
    std::vector<std::pair<parallax::Store, parallax::Listing>> stores;
    for (const parallax::Store& store : stores_to_read(options, !given.store.empty())) {
        stores.emplace_back(store, published(store));
    }
    Json objects = Json::array();
    size_t damaged = 0;
    std::set<std::string> intact;
    const auto check = [&](const parallax::Store& store, const parallax::ListedImage& image) {
        const std::string problem = parallax::verify_image(store, image.digest, intact);
        const std::string name =
            image.names.empty() ? "<none>" : parallax::short_name(image.names[0].name);
        damaged += problem.empty() ? 0 : 1;
        objects.push_back({{"digest", image.digest},
                           {"store", store.directory()},
                           {"ok", problem.empty()},
                           {"problem", problem.empty() ? Json() : Json(problem)}});
        if (!given.json) {
            fmt::print("{} {}: {}\n", parallax::short_digest(image.digest), name,
                       problem.empty() ? "ok" : "DAMAGED: " + problem);
        }
    };
    int status = 0;
    for (const auto& [store, listing] : stores) {
        if (given.images.empty()) {
            status |= for_each_word(damaged_pointers(store), [](const std::string& path) {
                throw Error(quote(path) + " is damaged or unreadable",
                            "pull or name its image again, or delete the file");
            });
        }
        for (size_t index = 0; given.images.empty() && index < listing.images.size(); ++index) {
            check(store, listing.images[index]);
        }
    }
    status |= for_each_word(given.images, [&](const std::string& word) {
        const size_t before = objects.size();
        for (const auto& [store, listing] : stores) {
            for (const auto* image : select(listing, word, options.variables).images) {
                check(store, *image);
            }
        }
        if (objects.size() == before) {
            throw Error("no store has the image " + quote(word), "see \"brolga images\"");
        }
    });
    if (given.json) {
        print_json(objects);
    }
    if (damaged > 0) {
        throw Error(fmt::format("damaged images: {} of {}", damaged, objects.size()),
                    "repair each with \"brolga pull --force NAME\"");
    }
    return status;
}

const Registration registration({
    .name = "verify",
    .group = images_group,
    .summary = "Read stored images in full and check them against their checksums",
    .examples = {"brolga verify ubuntu:24.04", "brolga verify --store /shared/images --json"},
    .arguments = {{"IMAGE", &given.images, "Names or digests (default: every image)"},
                  store_argument(&given.store, "all of yours"),
                  json_argument(&given.json)},
    .run = run,
});

}  // namespace
}  // namespace brolga::ctl
