#include "parallax/pull/convert_to_file.hpp"

#include <filesystem>

#include "parallax/common/files.hpp"
#include "parallax/image_file/image_file.hpp"
#include "parallax/import/enforce.hpp"
#include "parallax/import/source_image.hpp"
#include "parallax/pull/in_place.hpp"
#include "parallax/pull/pull.hpp"

namespace brolga::parallax {

ConvertResult convert_to_file(const std::string& source, const std::string& path,
                              const Options& options, const ConvertSettings& settings) {
    // A file that was kept from others stays so.
    const auto replaced = status_of(path);
    AtomicFile file(path, replaced ? replaced->st_mode & 0666 : 0666);
    Options fresh = options;
    fresh.pull = PullPolicy::always;
    fresh.conversion = settings;
    // A given name or a digest may exist nowhere but in a store.
    const Search search(fresh);
    const Resolution resolution = resolve({search.interpret(source, "")}, search, fresh);
    auto stored = use_stored(resolution, fresh);
    if (!stored) {
        stored = repair_if_needed(source, options);
    }
    ConvertResult result;
    if (stored) {
        result = rewrite_image_file(acquired(stored->image, stored->name, stored->use).image,
                                    file.fd(), settings, &interrupted);
    } else if (const auto in_place = find_in_sarus_stores(resolution, options)) {
        result =
            rewrite_image_file(open_image_file(in_place->path), file.fd(), settings, &interrupted);
    } else if (resolution.query.name.kind == SourceName::Kind::file) {
        check_local_source(resolution.source, options);
        result = rewrite_image_file(open_image_file(resolution.source.location), file.fd(),
                                    settings, &interrupted);
    } else {
        const auto from = open_resolved(resolution, fresh, Effort::patient);
        SourceImage image(*from, fresh);
        verify_source(*from, image.digest(), options);
        result = image.write(file.fd(), std::filesystem::absolute(path).parent_path());
    }
    throw_if_interrupted();
    file.commit();
    return result;
}

}  // namespace brolga::parallax
