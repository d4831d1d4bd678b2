#include <fmt/core.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>

#include "base/log.hpp"
#include "base/text.hpp"
#include "ctl/stores.hpp"
#include "parallax/pull/convert_to_file.hpp"

namespace brolga::ctl {

namespace {

struct {
    std::string source;
    std::string output;
    std::string platform;
    std::string compressor;
    std::string level;
    std::string block_size;
    std::string threads;
    bool plain_data = false;
    bool force = false;
} given;

int number_option(const char* option, const std::string& text, int most, int otherwise) {
    const auto value = parse_number<int>(text);
    if (!text.empty() && (!value || *value < 1 || *value > most)) {
        throw UsageError(fmt::format("{} must be a number from 1 to {}", option, most));
    }
    return value.value_or(otherwise);
}

/// The output is always SquashFS, so a name that asks for something else is a mistake.
void check_output_name(std::string_view name) {
    const auto starts = [&](const char* prefix) { return name.starts_with(prefix); };
    const auto ends = [&](const char* suffix) { return name.ends_with(suffix); };
    const std::array transports{
        "oci:",    "oci-archive:",       "docker-archive:", "docker-daemon:",
        "docker:", "dockerd:",           "podman:",         "dir:",
        "sif:",    "containers-storage:"};
    const std::array other_formats{".tar", ".tar.gz", ".tgz", ".tar.zst", ".tar.xz", ".sif"};
    const bool is_path = starts("/") || starts("./") || starts("../");
    const bool is_reference = !is_path && name.find(':') != std::string_view::npos &&
                              !ends(".sqsh") && !ends(".squashfs");
    if (name == "-" || is_reference || std::any_of(transports.begin(), transports.end(), starts) ||
        std::any_of(other_formats.begin(), other_formats.end(), ends)) {
        throw UsageError(
            fmt::format("cannot write {}: convert writes only SquashFS files", quote(name)),
            "name a file such as app.sqsh; to put an image in a store, use \"brolga pull\"");
    }
}

int run() {
    check_output_name(given.output);
    parallax::Options options = store_options({});
    options.platform = given.platform;
    parallax::ConvertSettings settings = options.conversion;
    // Not the stores' compressor: a file travels, and not every kernel can mount LZ4.
    settings.compressor =
        parallax::parse_compressor(given.compressor.empty() ? "zstd" : given.compressor);
    settings.block_size = 1024 * number_option("--block-size", given.block_size, 1024,
                                               static_cast<int>(settings.block_size / 1024));
    settings.level = number_option("--level", given.level, 22, settings.level);
    settings.threads = number_option("--threads", given.threads, 256, 0);
    settings.compress_data = settings.compress_data && !given.plain_data;
    if (struct stat status{}; lstat(given.output.c_str(), &status) == 0) {
        if (!S_ISREG(status.st_mode)) {
            throw Error(quote(given.output) + " is not a regular file", "name a new file");
        }
        if (!given.force) {
            throw Error(quote(given.output) + " exists",
                        "if no job is reading it, replace it with --force");
        }
    }
    const parallax::ConvertResult result =
        parallax::convert_to_file(given.source, given.output, options, settings);
    log::info(fmt::format("wrote {}: {}, {} files", given.output, human_size(result.image_bytes),
                          result.files));
    return 0;
}

const Registration registration({
    .name = "convert",
    .group = images_group,
    .summary = "Write an image as one SquashFS file, outside any store",
    .examples = {"brolga convert ubuntu:24.04 ubuntu.sqsh",
                 "brolga convert --level 9 docker-archive:app.tar app.sqsh"},
    .arguments = {{"SOURCE", &given.source, "Anything that \"brolga pull\" takes", "", true},
                  {"OUTPUT", &given.output, "The file to write", "", true},
                  platform_argument(&given.platform),
                  {.names = "--compressor",
                   .value = &given.compressor,
                   .help = "How to compress (default: zstd)",
                   .value_name = "NAME",
                   .choices = {"zstd", "lz4", "gzip", "xz"}},
                  {"--level", &given.level, "The compressor's level (default: its fastest)", "N"},
                  {"--block-size", &given.block_size,
                   "In KiB: a power of two from 4 to 1024 (default: 128)", "KIB"},
                  {"--uncompressed-data", &given.plain_data,
                   "Leave large files' blocks uncompressed, like mksquashfs -noD"},
                  {"--threads", &given.threads, "Compressing threads (default: your CPUs)", "N"},
                  {"-f,--force", &given.force, "Replace the output if it exists"}},
    .run = [] { return interruptibly(run); },
});

}  // namespace
}  // namespace brolga::ctl
