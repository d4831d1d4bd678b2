#include "parallax/import/publish.hpp"

#include <fmt/core.h>

#include <chrono>

#include "base/log.hpp"
#include "base/text.hpp"
#include "parallax/common/local_disk.hpp"
#include "parallax/import/relatives.hpp"
#include "parallax/store/generation.hpp"

namespace brolga::parallax {

namespace {

constexpr int max_attempts = 3;

Published convert_into(NewImage& image, const Store& store, const Search& search,
                       const Options& options, const Publication& how) {
    const auto start = std::chrono::steady_clock::now();
    Generation generation(store, image.record(), options);
    BackgroundSync sync(generation.fd());
    const ConvertResult result = image.write(generation, how.repair ? nullptr : &search);
    generation.commit(result);
    sync.finish();

    const auto use = std::make_shared<ImageUse>(generation.image(), options);
    store.refresh(image.digest());
    if (auto rival = how.repair ? std::nullopt : store.image(image.digest())) {
        return {{store, *rival}, std::make_shared<ImageUse>(StoredImage{store, *rival}, options)};
    }
    generation.publish();
    const std::vector<BaseRecord>& bases = generation.image().record.bases;
    if (!result.index.empty() || !bases.empty()) {
        Relatives::enlist(generation.image());
    }
    const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
    log::info(fmt::format(
        "imported {} in {:.1f} s: {}{}{}", image.name(), time.count(),
        human_size(result.image_bytes),
        result.reused_bytes > 0 ? ", of which " + human_size(result.reused_bytes) + " reused" : "",
        bases.empty()
            ? ""
            : ", with the rest reused in place from " + short_digest(bases.back().digest)));
    return {generation.image(), use};
}

}  // namespace

std::optional<Published> publish(NewImage& image, const Store& store, const Search& search,
                                 const Options& options, const Publication& how) {
    const std::string& name = image.name();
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
