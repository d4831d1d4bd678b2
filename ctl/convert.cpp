#include <fmt/core.h>
#include <sys/stat.h>

#include "base/log.hpp"
#include "base/text.hpp"
#include "ctl/stores.hpp"
#include "parallax/pull.hpp"

namespace brolga::ctl {

namespace {

struct {
    std::string source;
    std::string output;
    std::string platform;
    std::string compressor;
    std::string level;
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

int run() {
    parallax::Options options = store_options({});
    options.platform = given.platform;
    parallax::ConvertSettings& settings = options.conversion;
    if (!given.compressor.empty()) {
        settings.compressor = parallax::parse_compressor(given.compressor);
    }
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
        parallax::convert_to_file(given.source, given.output, options);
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
                  {"--uncompressed-data", &given.plain_data,
                   "Leave large files' blocks uncompressed, like mksquashfs -noD"},
                  {"--threads", &given.threads, "Compressing threads (default: your CPUs)", "N"},
                  {"-f,--force", &given.force, "Replace the output if it exists"}},
    .run = [] { return interruptibly(run); },
});

}  // namespace
}  // namespace brolga::ctl
