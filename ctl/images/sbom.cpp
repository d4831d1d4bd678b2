#include <fmt/core.h>
#include <unistd.h>

#include "base/fd.hpp"
#include "base/log.hpp"
#include "base/text.hpp"
#include "ctl/images/lookup.hpp"
#include "ctl/sarusctl/stored_images.hpp"
#include "ctl/stores.hpp"
#include "ctl/table.hpp"
#include "parallax/image_file/image_file.hpp"
#include "parallax/store/evidence.hpp"

namespace brolga::ctl {

namespace {

struct {
    std::string image;
    std::string store;
    std::string platform;
    std::string number = "1";
    bool list = false;
} given;

/// Of a name's images, the one for the platform, or else the only one.
parallax::Evidence stored_evidence() {
    const parallax::Options options = store_options(given.store);
    refuse_sarus_image(given.image, options);
    const auto [store, images] =
        look_up(given.image, stores_to_read(options, !given.store.empty()), options.variables);
    const parallax::Platform wanted = parallax::parse_platform(given.platform);
    std::vector<std::string> platforms;
    for (const parallax::ListedImage& image : images) {
        if ((images.size() == 1 && given.platform.empty()) ||
            (image.platform != "/" && wanted.runs(parallax::parse_platform(image.platform)))) {
            return {store, image.digest};
        }
        platforms.push_back(image.platform);
    }
    throw Error(fmt::format("{} is not stored for {}", quote(given.image), wanted.str()),
                "give --platform with one of " + joined(platforms, ", "));
}

void print_list(const parallax::Sboms& sboms) {
    std::vector<std::vector<std::string>> rows{{"NUMBER", "FORMAT", "FOUND IN", "SIZE", "DIGEST"}};
    for (const parallax::Sbom& sbom : sboms.list) {
        rows.push_back({std::to_string(rows.size()), sbom.format, sbom.found_in,
                        human_size(sbom.size), parallax::short_digest(sbom.digest)});
    }
    print_table(rows);
}

int run() {
    const auto number = parse_number<size_t>(given.number);
    if (!number || *number == 0) {
        throw UsageError("--number takes a number from \"brolga sbom --list\"");
    }
    const parallax::SourceName source = parallax::parse_source(given.image);
    std::optional<parallax::Evidence> evidence;
    if (source.kind != parallax::SourceName::Kind::file) {
        evidence = stored_evidence();
    }
    const parallax::Sboms sboms =
        evidence ? evidence->sboms()
                 : parallax::sboms_in_file(parallax::open_image_file(source.location).path);
    if (sboms.list.empty()) {
        throw Error(
            quote(given.image) + (sboms.problems.empty()
                                      ? " came with no SBOM"
                                      : " has no usable SBOM: " + joined(sboms.problems, "\n  ")),
            evidence ? "\"brolga pull\" looks for one again" : "");
    }
    for (const std::string& problem : sboms.problems) {
        log::warn(problem);
    }
    if (given.list) {
        print_list(sboms);
        return 0;
    }
    if (*number > sboms.list.size()) {
        throw Error(fmt::format("{} has no SBOM {}", quote(given.image), *number), "see --list");
    }
    if (sboms.list.size() > 1) {
        log::info(fmt::format("this is SBOM {} of {}; see --list", *number, sboms.list.size()));
    }
    const parallax::Sbom& sbom = sboms.list[*number - 1];
    write_all(STDOUT_FILENO, evidence ? evidence->document(sbom) : sbom.document, "the output");
    return 0;
}

const Registration registration({
    .name = "sbom",
    .group = images_group,
    .summary = "Print the software bill of materials that came with an image, with no network",
    .examples = {"brolga sbom ghcr.io/team/app:1.2 > app.spdx.json",
                 "brolga sbom --list ./app.sif"},
    .arguments = {{"IMAGE", &given.image, "A name, a digest or its start, or a SIF file", "", true},
                  {"--list", &given.list, "List the image's SBOMs instead"},
                  {"--number", &given.number, "Print this one of them (default: 1)", "N"},
                  platform_argument(&given.platform),
                  store_argument(&given.store, "all of yours")},
    .run = run,
});

}  // namespace
}  // namespace brolga::ctl
