#include "parallax/import/admission.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/log.hpp"
#include "base/text.hpp"
#include "parallax/store/evidence.hpp"

namespace brolga::parallax {

namespace {

/// The signatures that are about this image, or about an index that lists it.
FoundSignatures signatures_about(const StoredImage& image, const Verification& verification) {
    FoundSignatures found;
    for (const AcceptedSignature& each : verification.signatures) {
        const std::vector<std::string> covered = image.store.manifests_of(each.signature.subject);
        if (std::count(covered.begin(), covered.end(), image.record.digest) > 0) {
            found.signatures.push_back(each.signature);
        }
    }
    return found;
}

}  // namespace

Options site_stores_only(Options options) {
    std::erase_if(options.stores,
                  [&](const std::string& directory) { return !options.is_site_store(directory); });
    options.import_store.clear();
    options.pull = PullPolicy::never;
    return options;
}

void refuse_foreign_image(const std::string& source, const Options& options) {
    throw Rejected(
        fmt::format("this site runs only images from its own stores, which do not have {} for {}",
                    quote(source), parse_platform(options.platform).str()),
        options.stores.empty() ? "an administrator must set images.site_stores"
                               : fmt::format("\"brolga images --store {}\" lists them; ask an "
                                             "administrator to add others",
                                             options.stores[0]));
}

bool can_be_site_image(const std::string& source) {
    const SourceName::Kind kind = parse_source(source).kind;
    return kind == SourceName::Kind::registry || kind == SourceName::Kind::digest;
}

void require_verified(const StoredImage& image, const std::string& name) {
    const Policy policy = Policy::load({});
    std::vector<std::string> problems;
    for (const Verification& verification :
         Evidence(image.store, image.record.digest).verifications(problems)) {
        try {
            const Identity pulled_as = identity_of(parse_reference(verification.name));
            const Rule& rule = policy.rule(pulled_as);
            if (!judge(rule, pulled_as, signatures_about(image, verification)).empty()) {
                return;
            }
            problems.push_back(
                fmt::format("{} trusts no key for {}", rule.origin, quote(verification.name)));
        } catch (const Error& error) {
            problems.emplace_back(error.what());
        }
    }
    throw Rejected(
        fmt::format(
            "this site runs only verified images, and {} is not one: {}", quote(name),
            problems.empty() ? "it was stored without a signature" : joined(problems, "\n  ")),
        fmt::format("an administrator must pull it into {} while {} asks for its signature",
                    image.store.directory(), system_policy_file));
}

void warn_if_unverified(const StoredImage& image, const std::string& name, const Options& options) {
    try {
        if (options.admission == Admission::verified &&
            options.is_site_store(image.store.directory())) {
            require_verified(image, name);
        }
    } catch (const Rejected& rejected) {
        log::warn(fmt::format("jobs will refuse it: {}", rejected.what()));
    }
}

}  // namespace brolga::parallax
