#include "parallax/import/enforce.hpp"

#include <fmt/core.h>

#include <filesystem>

#include "base/log.hpp"
#include "base/process.hpp"
#include "base/text.hpp"
#include "parallax/source/local_source.hpp"
#include "parallax/trust/discovery.hpp"

namespace brolga::parallax {

namespace {

namespace fs = std::filesystem;
using Kind = SourceName::Kind;
using List = std::vector<std::string>;

/// The path without links, and each directory above it.
List path_scopes(const std::string& location) {
    std::error_code ignored;
    List scopes;
    for (fs::path path = fs::canonical(split_location(location).first, ignored);
         path.has_relative_path(); path = path.parent_path()) {
        scopes.push_back(path);
    }
    return scopes;
}

std::string ask_podman(List arguments, const Options& options) {
    arguments.insert(arguments.begin(), options.podman);
    const Output answer = run({.argv = arguments, .env = options.variables},
                              Deadline::after(std::chrono::minutes(1)));
    if (answer.status != 0) {
        throw Error(
            fmt::format("cannot tell which scope of the policy applies: {}", trim(answer.err)));
    }
    return std::string(trim(answer.out));
}

List storage_scopes(const std::string& image, const Options& options) {
    const std::string driver_and_root =
        ask_podman({"info", "--format={{.Store.GraphDriverName}}@{{.Store.GraphRoot}}"}, options);
    const std::string store = "[" + driver_and_root + "]";
    const List words = split(
        ask_podman(
            {"image", "inspect", "--format={{.Id}}{{range .RepoTags}} {{.}}{{end}}", "--", image},
            options),
        ' ');
    List scopes;
    for (size_t index = 1; index < words.size(); ++index) {
        const std::string name = "/" + words[index];
        const auto identity = parse_identity(words[index]);
        if (identity && (name.ends_with("/" + image) || name.ends_with("/" + image + ":latest"))) {
            scopes = scopes_of(*identity);
            scopes.insert(scopes.begin(), identity->str() + "@" + words[0]);
            break;
        }
    }
    if (scopes.empty() && !words.empty()) {
        scopes.push_back("@" + words[0]);
    }
    scopes.emplace_back();
    for (std::string& scope : scopes) {
        scope.insert(0, store);
    }
    scopes.push_back("[" + store.substr(store.find('@') + 1));
    return scopes;
}

const Rule& local_rule(const Policy& policy, const SourceName& name, const Options& options) {
    if (name.kind == Kind::docker_archive) {
        return policy.rule("docker-archive", {});
    }
    if (name.kind == Kind::podman) {
        const std::string transport = "containers-storage";
        return policy.rule(transport, policy.has_scopes(transport)
                                          ? storage_scopes(name.location, options)
                                          : List());
    }
    return policy.rule(name.kind == Kind::file          ? "sif"
                       : name.kind == Kind::oci_archive ? "oci-archive"
                                                        : "oci",
                       path_scopes(name.location));
}

}  // namespace

Policy policy_for(const Options& options) {
    const bool for_site =
        options.admission == Admission::verified && options.is_site_store(options.import_store);
    return Policy::load(for_site ? Variables() : options.variables);
}

void check_local_source(const SourceName& name, const Options& options) {
    if (name.kind == Kind::registry || name.kind == Kind::digest) {
        return;
    }
    const Policy policy = policy_for(options);
    const Rule& rule = local_rule(policy, name, options);
    refuse_outright(rule, name.str());
    if (rule.needs_signatures()) {
        throw Rejected(fmt::format("{} is rejected by {}: it needs a signature, and Brolga reads "
                                   "those only for images in a registry",
                                   quote(name.str()), rule.origin),
                       "pull it from its registry");
    }
}

bool needs_signatures(const Source& source, const Options& options) {
    return source.place &&
           policy_for(options).rule(identity_of(parse_reference(source.name))).needs_signatures();
}

Verification verify_source(Source& source, const std::string& digest, const Options& options) {
    if (!source.place) {
        return {};
    }
    const Identity name = identity_of(parse_reference(source.name));
    const Policy policy = policy_for(options);
    const Rule& rule = policy.rule(name);
    refuse_outright(rule, source.name);
    if (!rule.needs_signatures()) {
        return {};
    }
    // An index holds its images' digests, so its signature covers them. cosign signs only that.
    List digests{digest};
    if (source.digest != digest) {
        digests.push_back(source.digest);
    }
    const FoundSignatures found = find_signatures(source, digests, rule, options.variables);
    Verification verification{source.name, judge(rule, name, found)};
    for (const AcceptedSignature& each : verification.signatures) {
        log::debug(fmt::format("{} is signed by {}", source.name, quote(each.signer)));
    }
    return verification;
}

}  // namespace brolga::parallax
