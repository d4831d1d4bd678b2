// restore: the whole image, from the changes that an unfinished save has kept.

#include <fcntl.h>
#include <fmt/core.h>

#include <filesystem>

#include "base/atomic_file.hpp"
#include "base/log.hpp"
#include "base/text.hpp"
#include "ctl/stores.hpp"
#include "join/save_target.hpp"
#include "runtime/results/changes_file.hpp"
#include "runtime/results/output_file.hpp"

namespace brolga::ctl {
namespace {

struct {
    std::string changes;
    std::string output;
    std::string base;
    bool remove = false;
} given;

parallax::AcquiredImage find_base(const runtime::ChangesManifest& manifest) {
    const parallax::Options options = store_options({});
    if (!given.base.empty()) {
        return parallax::acquire(given.base, "", options);
    }
    if (!manifest.digest.empty()) {
        return parallax::acquire(manifest.name, manifest.digest, options);
    }
    if (struct stat now{};
        stat(manifest.path.c_str(), &now) != 0 || join::file_version(now) != manifest.version) {
        throw Error(fmt::format("the changes were made to {}, which has since been changed or "
                                "removed",
                                quote(manifest.path)),
                    "name the image to apply them to with --base");
    }
    return parallax::acquire(manifest.path, "", options);
}

int restore() {
    const Fd changes = open_file(given.changes, O_RDONLY);
    const runtime::ChangesManifest manifest = runtime::read_manifest(changes.get(), given.changes);
    const std::string output = std::filesystem::absolute(given.output);
    if (join::image_to_replace(output) && std::filesystem::equivalent(output, given.changes)) {
        throw UsageError(quote(given.output) + " is the file of changes", "name a new file");
    }
    const parallax::AcquiredImage base = find_base(manifest);
    const std::string writer = random_token();
    runtime::sweep_partial_files(output, writer);
    runtime::OutputFile file(output, writer);
    runtime::apply_changes(base.image, changes.get(), given.changes, file.fd());
    file.publish(output);
    if (given.remove) {
        std::filesystem::remove(given.changes);
    } else {
        log::info(fmt::format("wrote {}; {} is no longer needed", given.output, given.changes));
    }
    return 0;
}

const Registration registration({
    .name = "restore",
    .group = "Jobs",
    .summary = "Make the whole image from the changes that an unfinished save has kept",
    .examples = {"brolga restore built.sqsh.4711.0.changes built.sqsh"},
    .arguments = {{"CHANGES", &given.changes, "The file that the save has left", "", true},
                  {"OUTPUT", &given.output, "The image file to write", "", true},
                  {"--base", &given.base, "The image that was changed, if it has moved", "IMAGE"},
                  {"--remove", &given.remove,
                   "Remove the file of changes once the image is whole"}},
    .run = [] { return interruptibly(restore); },
});

}  // namespace
}  // namespace brolga::ctl
