#include "parallax/upkeep/old_files.hpp"

#include <map>

#include "base/error.hpp"
#include "base/log.hpp"
#include "base/text.hpp"
#include "parallax/common/files.hpp"
#include "parallax/oci/reference.hpp"
#include "parallax/store/key_names.hpp"

namespace brolga::parallax {

std::vector<OldFile> old_files(const Store& store, const Listing& listing) {
    std::map<std::string, OldFile> by_path;
    for (const ListedImage& image : listing.images) {
        const std::string directory = store.path(Store::image_directory(image.digest)) + "/";
        try {
            for (const std::string& name : list_directory(directory)) {
                if (name.ends_with(".sqsh")) {
                    by_path[directory + name].digest = image.digest;
                }
            }
        } catch (const SystemError& error) {
            log::debug(error.what());
        }
        for (const BaseRecord& base : image.bases) {
            if (base.store.empty()) {
                OldFile& file = by_path[store.base_file(base)];
                file.digest = base.digest;
                file.dependants.push_back(&image);
            }
        }
    }
    for (const ListedImage& image : listing.images) {
        by_path.erase(image.path);
    }
    std::vector<OldFile> files;
    for (const auto& [path, file] : by_path) {
        if (const auto status = status_of(path)) {
            files.emplace_back(file).size = status->st_size;
        }
    }
    return files;
}

std::string describe(const OldFile& file) {
    std::vector<std::string> names;
    names.reserve(file.dependants.size());
    for (const ListedImage* image : file.dependants) {
        names.push_back(image->names.empty() ? short_digest(image->digest)
                                             : short_name(image->names[0].name));
    }
    return "an old file, kept " + (names.empty() ? "while jobs or other stores may need it"
                                                 : "for " + joined(names, " and "));
}

}  // namespace brolga::parallax
