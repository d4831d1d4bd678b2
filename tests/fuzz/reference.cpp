// The name of an image.
#include "parallax/oci/reference.hpp"

#include "edf/values.hpp"
#include "tests/fuzz/fuzz.hpp"

void brolga::fuzz::try_input(std::string_view input) {
    using parallax::SourceName;
    const auto source = unless_refused([&] { return parallax::parse_source(std::string(input)); });
    if (!source) {
        return;
    }
    const SourceName again = parallax::parse_source(source->str());
    require(again.kind == source->kind && again.str() == source->str(),
            "a name reads back as it is printed");

    // Otherwise a name could pass the site's allowed_registries, and be fetched from elsewhere.
    std::optional<std::string> fetched;
    if (source->kind == SourceName::Kind::registry) {
        const parallax::Reference& named = source->reference;
        const parallax::Reference full = named.host.empty() ? named.on_host("docker.io") : named;
        fetched = full.host + "/" + full.path;
    }
    require(edf::image_repository(input) == fetched, "the policy judges what is fetched");
}
