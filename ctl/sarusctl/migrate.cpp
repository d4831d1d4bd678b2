#include "ctl/sarusctl/migrate.hpp"

#include <algorithm>

#include "base/process.hpp"
#include "base/text.hpp"
#include "parallax/common/errors.hpp"
#include "parallax/registry/settings.hpp"

namespace brolga::ctl {

using Kind = parallax::SourceName::Kind;

namespace {

/// Whether migrating `typed` can have given this name.
bool spells(const std::string& typed, const std::string& given) try {
    const std::string name = parallax::parse_reference(typed).str();
    return name == "localhost/" + given || ("/" + given).ends_with("/" + name);
} catch (const Error&) {
    return false;
}

}  // namespace

Migration plan_migration(const std::string& word, const parallax::Options& options) {
    const parallax::SourceName source = parallax::parse_source(word);
    if ((source.kind != Kind::registry && source.kind != Kind::digest) ||
        word.starts_with("docker://") || word.find('#') != std::string::npos) {
        return {word};
    }
    const Output answer = run({.argv = {options.podman, "image", "inspect",
                                        "--format={{range .RepoTags}} {{.}}{{end}}", "--", word},
                               .env = options.variables},
                              Deadline::after(std::chrono::minutes(1)));
    if (answer.status != 0) {
        throw parallax::ImageNotFound(
            "Podman cannot give " + quote(word) + ": " + std::string(trim(answer.err)),
            "\"migrate\" reads Podman's storage on this machine; for a registry's image, use "
            "\"brolga pull\"");
    }
    Migration migration{"containers-storage:" + word};
    parallax::Reference name = source.reference;
    if (source.kind == Kind::digest || !name.digest.empty()) {
        return migration;
    }
    // Under its full name it is found by either spelling. So it is without "localhost/".
    const std::vector<std::string> tags = split(trim(answer.out), ' ');
    const auto spellings = parallax::RegistriesConf::load(options.variables).podman_spellings(name);
    const auto full = std::find_if(spellings.begin(), spellings.end(), [&](const auto& each) {
        return std::count(tags.begin(), tags.end(), each.str()) > 0;
    });
    name = full != spellings.end() ? *full : name;
    if (name.host == "localhost") {
        name.host.clear();
    }
    migration.name = name.str();
    return migration;
}

parallax::Selection with_podman_names(parallax::Selection selection) {
    if (selection.names.size() != 1 || !selection.names[0].given) {
        return selection;
    }
    const std::string given = selection.names[0].name;
    for (const parallax::ListedImage* image : selection.images) {
        for (const parallax::NameRecord& other : image->names) {
            const parallax::SourceName source = parallax::parse_source(other.name);
            if (source.kind == Kind::podman && spells(source.location, given)) {
                selection.names.push_back(other);
            }
        }
    }
    return selection;
}

}  // namespace brolga::ctl
