#include "parallax/pull/acquire.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include "base/log.hpp"
#include "parallax/common/files.hpp"
#include "parallax/image_file/image_file.hpp"
#include "parallax/import/admission.hpp"
#include "parallax/import/enforce.hpp"
#include "parallax/import/source_image.hpp"
#include "parallax/pull/in_place.hpp"
#include "parallax/pull/obtain.hpp"
#include "parallax/store/wide_step.hpp"

namespace brolga::parallax {

namespace {

/// A job that starts only once needs its pin no longer, now that a mark has taken over. Nor does
/// a batch job, whose mark leaves another. An allocation keeps it for its later steps.
AcquiredImage start_job(const Pulled& pulled, const std::string& pinned_digest,
                        const Options& options) {
    const bool starts_once = !is_job_pin_token(options.pin_token);
    if (!options.pin_token.empty() && pulled.use->mark().has_mark() &&
        (starts_once || options.job_may_run_again)) {
        const auto& [store, record] = pulled.image;
        unmark_queued(store, record.digest, options.pin_token);
        for (const StoredBase& base : bases_of(pulled.image)) {
            if (base.is_elsewhere()) {
                unmark_queued(base.store, base.record.digest, options.pin_token);
            }
        }
        // The rest of an array may need the index's other platforms.
        if (starts_once && !pinned_digest.empty() && pinned_digest != record.digest) {
            unmark_queued(store, pinned_digest, options.pin_token);
        }
    }
    return acquired(pulled.image, pulled.name, pulled.use);
}

AcquiredImage acquire_site_image(const std::string& source, const std::string& pinned_digest,
                                 const Options& options) {
    if (!can_be_site_image(source)) {
        refuse_foreign_image(source, options);
    }
    try {
        const Search search(options);
        const Resolution resolution =
            resolve({search.interpret(source, pinned_digest), pinned_digest}, search, options);
        if (const auto found = use_stored(resolution, options)) {
            if (options.admission == Admission::verified) {
                require_verified(found->image, found->name);
            }
            return start_job(*found, pinned_digest, options);
        }
        if (const auto image = acquire_in_place(resolution, options)) {
            return {*image};
        }
    } catch (const ImageNotFound& missing) {
        log::debug(missing.what());
    }
    refuse_foreign_image(pinned_digest.empty() ? source : source + " as " + pinned_digest, options);
}

AcquiredImage import_throwaway(const Resolution& resolution, const Options& options) {
    const std::unique_ptr<Source> source = open_resolved(resolution, options, Effort::patient);
    const auto file = std::make_shared<Fd>(make_nameless_file(options.temporary_directory()));
    SourceImage image(*source, options);
    verify_source(*source, image.digest(), options);
    image.write(file->get(), options.temporary_directory());
    return {.image = {.name = source->name,
                      .digest = image.digest(),
                      .path = fmt::format("/proc/{}/fd/{}", getpid(), file->get()),
                      .config = parse_image_config(image.record().config)},
            .throwaway = file};
}

}  // namespace

AcquiredImage acquire(const std::string& source, const std::string& pinned_digest,
                      const Options& options, const std::function<void()>& before_import) {
    if (options.admission != Admission::any) {
        return acquire_site_image(source, pinned_digest, site_stores_only(options));
    }
    if (const SourceName name = parse_source(source); name.kind == SourceName::Kind::file) {
        return {open_image_file(name.location)};
    }
    Search search(options);
    const Resolution resolution =
        resolve({search.interpret(source, pinned_digest), pinned_digest}, search, options);
    if (const auto found = use_stored(resolution, options)) {
        return start_job(*found, pinned_digest, options);
    }
    if (const auto image = acquire_in_place(resolution, options)) {
        return {*image};
    }
    refuse_forbidden_pull(resolution, options);
    if (before_import) {
        before_import();
    }
    if (options.import_store.empty()) {
        return import_throwaway(resolution, options);
    }
    if (let_first_node_begin(options.variables)) {
        if (const auto found =
                use_stored(resolve(resolution.query, Search(options), options), options)) {
            return start_job(*found, pinned_digest, options);
        }
    }
    std::optional<Store> store;
    try {
        store = Store::create(options.import_store, options);
    } catch (const Error& error) {
        log::warn(fmt::format("{}; importing a copy for this launch alone", error.what()));
        return import_throwaway(resolution, options);
    }
    return start_job(import(resolution, *store, search, options), pinned_digest, options);
}

}  // namespace brolga::parallax
