#include <fmt/core.h>

#include <algorithm>

#include "base/log.hpp"
#include "base/text.hpp"
#include "ctl/images/lookup.hpp"
#include "ctl/json.hpp"
#include "ctl/sarusctl/stored_images.hpp"
#include "ctl/stores.hpp"
#include "ctl/table.hpp"
#include "parallax/common/progress.hpp"
#include "parallax/image_file/image_file.hpp"
#include "parallax/oci/reference.hpp"
#include "parallax/store/evidence.hpp"
#include "parallax/store/key_names.hpp"
#include "parallax/upkeep/listing.hpp"
#include "parallax/upkeep/old_files.hpp"

// "images" and "inspect", which describe an image with the same fields.
namespace brolga::ctl {

namespace {

using parallax::ListedImage;

struct {
    std::string store;
    std::vector<std::string> images;
    bool json = false;
    bool all = false;
    bool digests = false;
} given;

std::string timestamp(time_t time) {
    tm parts{};
    std::string text(32, '\0');
    text.resize(strftime(text.data(), text.size(), "%FT%TZ", gmtime_r(&time, &parts)));
    return text;
}

Json summary_of(const ListedImage& image, const std::string& directory, const Json& bases) {
    Json names = Json::array();
    for (const parallax::NameRecord& name : image.names) {
        names.push_back(name.name);
    }
    uint64_t total_size = image.size;
    for (const parallax::BaseRecord& base : image.bases) {
        total_size += base.size;
    }
    const std::string origin =
        image.origin.empty() && !image.names.empty() ? image.names[0].origin : image.origin;
    return {{"digest", image.digest},
            {"names", names},
            {"platform", image.platform},
            {"size", image.size},
            {"total_size", total_size},
            {"bases", bases},
            {"lacks_base", image.lacks_base},
            {"origin", origin.empty() ? Json() : Json(origin)},
            {"former_names", image.former_names},
            {"path", image.path},
            {"store", directory},
            {"imported", timestamp(image.imported)},
            {"last_used", timestamp(image.last_use())},
            {"running", image.usage.has_claim(parallax::Mark::Kind::running)},
            {"pinned", image.usage.has_claim(parallax::Mark::Kind::queued)}};
}

Json summary_of(const ListedImage& image, const parallax::Store& store) {
    Json bases = Json::array();
    for (const parallax::BaseRecord& base : image.bases) {
        bases.push_back(
            {{"digest", base.digest}, {"path", store.base_file(base)}, {"size", base.size}});
    }
    return summary_of(image, store.directory(), bases);
}

Json summary_of(const SarusImage& image) {
    ListedImage listed{.digest = image.entry.digest};
    listed.platform = image.platform.str();
    listed.size = image.size;
    listed.path = image.path;
    listed.imported = image.migrated;
    for (const parallax::Reference& name : image.entry.names) {
        listed.names.push_back({name.str()});
    }
    Json object = summary_of(listed, image.store, Json::array());
    object["last_used"] = nullptr;
    object["parallax_id"] = image.entry.id;
    return object;
}

/// One that --store names must exist, but may be Sarus Suite's.
std::vector<parallax::Store> own_stores(const parallax::Options& options) {
    return stores_to_read(options,
                          !given.store.empty() && !parallax::sarus::is_only_store(given.store));
}

std::string shown_digest(const std::string& digest) {
    return given.digests ? digest : parallax::short_digest(digest);
}

std::string shown_name(const std::string& name) {
    return given.digests ? name : parallax::short_name(name);
}

void add_config(Json& object, const parallax::ImageConfig& config) {
    object["env"] = config.env;
    object["entrypoint"] = config.entrypoint;
    object["command"] = config.command;
    object["workdir"] = config.workdir;
}

/// What a thin image rests on, and where a derived one came from.
std::string note_on(const ListedImage& image) {
    std::vector<std::string> parts;
    if (!image.bases.empty()) {
        parts.push_back((image.lacks_base ? "needs repair: was on " : "on ") +
                        parallax::short_digest(image.bases.back().digest));
    }
    if (image.is_derived) {
        // An origin has a path in it, which could have anything.
        const std::string shown = quote(history_of(image));
        parts.push_back("from " + shown.substr(1, shown.size() - 2));
    }
    return joined(parts, ", ");
}

int list() {
    const time_t now = time(nullptr);
    Json objects = Json::array();
    std::vector<std::vector<std::string>> rows{
        {"NAME", "DIGEST", "PLATFORM", "SIZE", "LAST USED", "STORE", "NOTE"}};
    const parallax::Options options = store_options(given.store);
    for (const parallax::Store& store : own_stores(options)) {
        const auto first_row = static_cast<long>(rows.size());
        const parallax::Listing listing = parallax::list_store(store, now);
        for (const ListedImage& image : listing.images) {
            if (given.json) {
                objects.push_back(summary_of(image, store));
                continue;
            }
            const std::string used =
                image.usage.has_claim(parallax::Mark::Kind::running)
                    ? "running"
                    : parallax::human_duration(now - image.last_use()) + " ago";
            for (size_t index = 0; index < std::max<size_t>(image.names.size(), 1); ++index) {
                rows.push_back(
                    {image.names.empty() ? "<none>" : shown_name(image.names[index].name),
                     shown_digest(image.digest), image.platform, human_size(image.size), used,
                     store.directory(), note_on(image)});
            }
        }
        for (const parallax::OldFile& file : parallax::old_files(store, listing)) {
            rows.push_back({"<none>", shown_digest(file.digest), "-", human_size(file.size), "-",
                            store.directory(), describe(file)});
        }
        for (const parallax::NameRecord& name : listing.loose_names) {
            if (name.given) {
                rows.push_back({name.name, shown_digest(name.digest), "-", "-", "not here",
                                store.directory(), ""});
            }
        }
        std::sort(rows.begin() + first_row, rows.end());
    }
    for (const SarusImage& image : parallax::sarus::list_images(options)) {
        objects.push_back(summary_of(image));
        const std::vector<parallax::Reference>& names = image.entry.names;
        for (size_t index = 0; index < std::max<size_t>(names.size(), 1); ++index) {
            rows.push_back({names.empty() ? "<none>" : names[index].str(),
                            shown_digest(image.entry.digest), image.platform.str(),
                            human_size(image.size), "-", image.store, "Parallax, read-only"});
        }
    }
    if (std::all_of(rows.begin() + 1, rows.end(),
                    [](const auto& row) { return row.back().empty(); })) {
        std::for_each(rows.begin(), rows.end(), [](auto& row) { row.pop_back(); });
    }
    if (given.json) {
        print_json(objects);
    } else {
        print_table(rows);
    }
    return 0;
}

Json describe_sboms(const parallax::Sboms& sboms) {
    Json list = Json::array();
    for (const parallax::Sbom& sbom : sboms.list) {
        list.push_back({{"format", sbom.format},
                        {"found_in", sbom.found_in},
                        {"digest", sbom.digest},
                        {"size", sbom.size}});
    }
    return list;
}

void add_evidence(Json& object, const parallax::Evidence& evidence) {
    Json signatures = Json::array();
    std::vector<std::string> problems;
    for (const parallax::Verification& verification : evidence.verifications(problems)) {
        for (const parallax::AcceptedSignature& each : verification.signatures) {
            signatures.push_back({{"format", each.signature.format},
                                  {"signer", each.signer},
                                  {"fingerprint", each.fingerprint},
                                  {"digest", each.signature.subject},
                                  {"signed_as", each.identity},
                                  {"pulled_as", verification.name}});
        }
    }
    object["signer"] = signatures.empty() ? Json() : signatures[0]["signer"];
    object["signatures"] = signatures;
    object["sboms"] = Json::array();
    try {
        object["sboms"] = describe_sboms(evidence.sboms());
    } catch (const Error& error) {
        problems.emplace_back(error.what());
    }
    std::for_each(problems.begin(), problems.end(), log::warn);
}

Json describe_file(const std::string& path) {
    const parallax::Image image = parallax::open_image_file(path);
    Json object{{"path", image.path}, {"offset", image.offset}};
    object["sboms"] = describe_sboms(parallax::sboms_in_file(path));
    add_config(object, image.config);
    return object;
}

Json describe_stored(const ListedImage& image, const parallax::Store& store) {
    Json object = summary_of(image, store);
    if (const auto record = store.image_apart_from_bases(image.digest)) {
        add_evidence(object, parallax::Evidence(store, image.digest));
        object["checksum"] = record->checksum;
        add_config(object, parallax::parse_image_config(record->config));
        object["manifest"] = Json::parse(record->manifest, nullptr, false);
        object["config"] = Json::parse(record->config, nullptr, false);
    }
    for (const parallax::NameRecord& name : image.names) {
        object["sources"][name.name] = {
            {"origin", name.origin}, {"digest", name.digest}, {"given", name.given}};
    }
    return object;
}

Json describe_in_place(const SarusImage& image) {
    Json object = summary_of(image);
    add_config(object, parallax::parse_image_config(image.config));
    object["manifest"] = Json::parse(image.manifest, nullptr, false);
    object["config"] = Json::parse(image.config, nullptr, false);
    return object;
}

int inspect() {
    const parallax::Options options = store_options(given.store);
    const auto stores = own_stores(options);
    Json objects = Json::array();
    const int status = for_each_word(given.images, [&](const std::string& word) {
        if (const auto source = parallax::parse_source(word);
            source.kind == parallax::SourceName::Kind::file) {
            objects.push_back(describe_file(source.location));
            return;
        }
        if (const auto image = find_sarus_image(word, options)) {
            objects.push_back(describe_in_place(*image));
            return;
        }
        const Lookup found = look_up(word, stores, options.variables);
        for (const ListedImage& image : found.images) {
            objects.push_back(describe_stored(image, found.store));
        }
    });
    print_json(objects);
    return status;
}

const Registration images_registration({
    .name = "images",
    .group = images_group,
    .summary = "List the stored images, in the order in which jobs search the stores",
    .examples = {"brolga images", "brolga images --store /shared/images --json"},
    .arguments = {store_argument(&given.store, "all of yours"),
                  json_argument(&given.json),
                  {"--digests", &given.digests, "Show whole digests"},
                  {"--all", &given.all, "List every store, as it does anyway"}},
    .run = list,
});

const Registration inspect_registration({
    .name = "inspect",
    .group = images_group,
    .summary = "Describe stored images or image files, as JSON",
    .examples = {"brolga inspect ubuntu:24.04", "brolga inspect ./app.sif"},
    .arguments = {{"IMAGE", &given.images, "A name, a digest or its start, or a file", "", true},
                  store_argument(&given.store, "all of yours"),
                  {"--json", &given.json, "Print JSON, as it does anyway"}},
    .run = inspect,
});

}  // namespace
}  // namespace brolga::ctl
