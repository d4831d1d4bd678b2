#include "ctl/sarusctl/stored_images.hpp"

#include <fmt/core.h>

#include "base/log.hpp"
#include "base/text.hpp"
#include "parallax/common/errors.hpp"
#include "parallax/import/admission.hpp"
#include "parallax/pull/in_place.hpp"

namespace brolga::ctl {

namespace sarus = parallax::sarus;

std::optional<SarusImage> find_sarus_image(const std::string& word,
                                           const parallax::Options& options) {
    if (sarus::stores_among(options).empty() || !parallax::can_be_site_image(word)) {
        return std::nullopt;
    }
    const parallax::Search search(options);
    return parallax::find_in_sarus_stores(
        parallax::resolve({search.interpret(word, "")}, search, options), options);
}

void refuse_sarus_image(const std::string& word, const parallax::Options& options) {
    if (const auto image = find_sarus_image(word, options)) {
        throw Error(
            fmt::format("{} is in {}, a Parallax store of Sarus Suite's, whose images Brolga only "
                        "lists and runs",
                        quote(word), quote(image->store)),
            fmt::format("remove it with Sarus Suite's own tools, or copy it into your store with "
                        "\"brolga pull --name NAME {}\"",
                        shell_words({image->path})));
    }
}

void warn_if_uncovered(const std::string& word, const parallax::Options& options) {
    try {
        if (const auto image = find_sarus_image(word, options)) {
            log::warn(fmt::format("{} now means the image in the Parallax store {}", quote(word),
                                  quote(image->store)));
        }
    } catch (const Error& error) {
        log::debug(error.what());
    }
}

void explain_import_store(const parallax::Options& options) {
    for (const std::string& store : sarus::stores_among(options)) {
        if (options.kind_of(store) == parallax::StoreKind::chosen &&
            store != options.import_store && !options.import_store.empty()) {
            log::info(fmt::format("{} is a Parallax store, which Brolga leaves alone; using {}",
                                  store, options.import_store));
        }
    }
}

}  // namespace brolga::ctl
