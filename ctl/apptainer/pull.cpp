#include "parallax/pull/pull.hpp"

#include <fmt/core.h>

#include <filesystem>

#include "base/atomic_file.hpp"
#include "base/text.hpp"
#include "ctl/apptainer/front_end.hpp"
#include "ctl/apptainer/image_reference.hpp"
#include "edf/edf.hpp"
#include "edf/policy.hpp"
#include "parallax/pull/convert_to_file.hpp"
#include "parallax/pull/in_place.hpp"
#include "parallax/registry/http.hpp"
#include "runtime/common/image_options.hpp"

namespace brolga::ctl::apptainer {

namespace {

/// Many Nextflow pipelines name a SIF file on a web server.
void download(parallax::Url url, const std::string& path, const parallax::Options& options) {
    constexpr int most_redirects = 10;
    AtomicFile file(path);
    parallax::Connection connection(options.variables);
    for (int redirects = 0; redirects <= most_redirects; ++redirects) {
        parallax::TransportFailure failure;
        const auto response = connection.send(
            {.url = url,
             .cancel = &parallax::interrupted,
             .sink = [&](const auto&,
                         std::string_view data) { write_all(file.fd(), data, quote(path)); }},
            failure);
        if (response && response->ok()) {
            file.commit();
            return;
        }
        const auto next = response && response->status / 100 == 3
                              ? parallax::parse_url(response->header("location"), url)
                              : std::nullopt;
        // No digest vouches for the file, so it must not leave HTTPS.
        if (!next || (next->scheme == "http" && url.scheme == "https")) {
            throw Error(fmt::format("cannot download {}: {}", quote(url.str()),
                                    next       ? "the server redirects to plain HTTP"
                                    : response ? fmt::format("HTTP status {}", response->status)
                                               : failure.message));
        }
        url = *next;
    }
    throw Error(fmt::format("cannot download {}: too many redirects", quote(url.str())));
}

/// Gives the digest of the image, or of its index, so that each node gets its own platform.
std::string store_image(const std::string& source, parallax::Options options) {
    if (options.admission != parallax::Admission::any) {
        options.job_may_queue = false;
        return parallax::pin(source, options).digest;
    }
    const parallax::SourceName name = parallax::parse_source(source);
    if (const auto in_place = parallax::find_in_place(
            parallax::resolve({name}, parallax::Search(options), options), options)) {
        return in_place->digest;
    }
    if (options.pull == parallax::PullPolicy::missing) {
        options.pull = parallax::PullPolicy::newer;
    }
    const parallax::Pulled pulled = parallax::pull(source, options);
    const auto named = parallax::Search(options).by_name(name);
    if (name.kind == parallax::SourceName::Kind::registry && named && !named->record.given) {
        // A name of its own keeps the image from `gc` when the tag moves on.
        const std::string repository = parallax::parse_source(pulled.name).reference.repository();
        parallax::pull(repository + "@" + pulled.digest, options);
    }
    return pulled.digest;
}

}  // namespace

int pull(const CommandLine& line) {
    const edf::Context context = edf::current_context();
    const edf::Site site = edf::load_site(edf::default_site_directory(context.variables));
    parallax::Options options = runtime::image_options(site, context.variables);
    const std::string output = std::filesystem::absolute(line.output);
    if (!line.force && std::filesystem::exists(output)) {
        throw Error(quote(line.output) + " already exists", "add --force to replace it");
    }
    if (line.image.starts_with("https://") || line.image.starts_with("http://")) {
        const auto url = parallax::parse_url(line.image);
        if (!url) {
            throw UsageError(quote(line.image) + " is not a URL without a user name");
        }
        edf::enforce_image(output, site);
        download(*url, output, options);
        return 0;
    }
    const auto named = source_of_uri(line.image);
    if (!named) {
        throw UsageError(quote(line.image) + " is not a URI", "start it with docker://");
    }
    edf::Environment environment;
    edf::set_image(environment, *named, context, {"apptainer pull"});
    const std::string source = edf::resolve_image(environment, site, context.variables);
    if (line.plain_http) {
        options.insecure_registries.push_back(parallax::parse_source(source).reference.host);
    }
    if (options.import_store.empty() && options.admission == parallax::Admission::any) {
        edf::enforce_image(output, site);
        parallax::convert_to_file(source, output, options, options.conversion);
    } else {
        write_reference(output, {source, store_image(source, options),
                                 runtime::store_variables(site, context.variables)});
    }
    return 0;
}

}  // namespace brolga::ctl::apptainer
