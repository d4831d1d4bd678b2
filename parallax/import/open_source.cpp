#include "parallax/import/open_source.hpp"

#include <unistd.h>

#include "parallax/import/enforce.hpp"
#include "parallax/registry/registry.hpp"
#include "parallax/source/local_source.hpp"

namespace brolga::parallax {

std::string directory_for_copy(const Options& options) {
    const auto store =
        options.import_store.empty() ? std::nullopt : Store::open(options.import_store, options);
    return store && access(store->path("").c_str(), W_OK) == 0 ? store->make_directory("tmp")
                                                               : options.temporary_directory();
}

std::unique_ptr<Source> open_source(const SourceName& name, const std::string& pinned_digest,
                                    const Options& options, Effort effort) {
    using Kind = SourceName::Kind;
    if (name.kind == Kind::registry) {
        const Policy policy = policy_for(options);
        return open_registry(name.reference, pinned_digest, options, effort,
                             [&](const Reference& full) {
                                 refuse_outright(policy.rule(identity_of(full)), full.str());
                             });
    }
    if (name.kind == Kind::digest) {
        throw ImageNotFound("no store has the image " + name.location,
                            "put the repository before it, as REGISTRY/NAME@sha256:...; if it was "
                            "built or saved, make it again");
    }
    return open_local_source(name, pinned_digest, options,
                             name.kind == Kind::podman ? directory_for_copy(options) : "");
}

}  // namespace brolga::parallax
