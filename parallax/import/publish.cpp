#include "parallax/import/publish.hpp"

#include <fmt/core.h>

#include <chrono>

#include "base/log.hpp"
#include "base/text.hpp"
#include "parallax/import/relatives.hpp"
#include "parallax/store/generation.hpp"

namespace brolga::parallax {

namespace {

constexpr int max_attempts = 3;
constexpr size_t max_layer_index_bytes = size_t{2} << 30;

Published convert_into(SourceImage& image, const Store& store, const Search& search,
                       const Options& options, const Publication& how) {
    const auto start = std::chrono::steady_clock::now();
    Generation generation(store, image.record(), options);
    const std::vector<std::string> diff_ids = summarise_config(image.record().config).diff_ids;
    const bool layered = !image.source().file && !diff_ids.empty();

    std::optional<ReuseBase> base;
    std::optional<ImageUse> base_use;
    if (const auto relative = layered && !how.repair
                                  ? find_relative(diff_ids, store, search, options)
                                  : std::nullopt) {
        base_use.emplace(*relative, Options{.launch = options.launch});
        base = {relative->path(),
                read_file_if_exists(relative->path(".layers"), max_layer_index_bytes).value_or("")};
    }
    const ConvertResult result =
        image.write(generation.fd(), generation.directory(), std::move(base));
    generation.commit(result);

    const auto use = std::make_shared<ImageUse>(generation.image(), options);
    store.refresh(image.digest());
    if (auto rival = how.repair ? std::nullopt : store.image(image.digest())) {
        return {{store, *rival}, use};
    }
    generation.publish();
    if (layered) {
        enlist_as_relative(generation.image(), diff_ids);
    }
    const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
    log::info(fmt::format("imported {} in {:.1f} s: {}{}", image.source().name, time.count(),
                          human_size(result.image_bytes),
                          result.reused_bytes > 0
                              ? ", of which " + human_size(result.reused_bytes) + " reused"
                              : ""));
    return {generation.image(), use};
}

}  // namespace

std::optional<Published> publish(SourceImage& image, const Store& store, const Search& search,
                                 const Options& options, const Publication& how) {
    const std::string& name = image.source().name;
    for (int attempt = 1; !how.is_stored(); ++attempt) {
        try {
            auto lease =
                Lease::take_for_image(store, image.digest(), name, how.is_stored,
                                      lease_timing(options.variables, options.import_timeout));
            if (!lease) {
                break;
            }
            Published published = convert_into(image, store, search, options, how);
            published.lease = std::move(lease);
            return published;
        } catch (const SystemError& error) {
            if (error.code() == ENOSPC || error.code() == EDQUOT) {
                throw SystemError(
                    "cannot import " + quote(name) + " into " + quote(store.directory()),
                    error.code(),
                    "free space with \"brolga gc\" or \"brolga rmi\", or set "
                    "EDF_IMAGESTORE to a directory with more room");
            }
            // Our files are gone if another importer, or gc, took us for dead.
            if ((error.code() != ENOENT && error.code() != ESTALE) || attempt == max_attempts) {
                throw;
            }
            log::debug(error.what());
        }
    }
    return std::nullopt;
}

}  // namespace brolga::parallax
