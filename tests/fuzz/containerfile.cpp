// A Containerfile, in which `brolga build` finds and replaces the names of images.
#include "runtime/builder/containerfile.hpp"

#include "tests/fuzz/fuzz.hpp"

void brolga::fuzz::try_input(std::string_view input) {
    static const runtime::BuildParameters parameters{{{"BASE", "a:1"}, {"TARGETARCH", "amd64"}},
                                                     {{"extra", "docker-image://b"}}};
    const auto mentions =
        unless_refused([&] { return runtime::find_images(input, "Containerfile", parameters); });
    if (!mentions) {
        return;
    }
    size_t end = 0;
    for (const runtime::ImageMention& mention : *mentions) {
        require(mention.offset >= end, "mentions are in the file's order, and do not overlap");
        end = mention.offset + mention.size;
        require(end <= input.size(), "a mention lies in the file");
    }
    runtime::replace_images(std::string(input), *mentions, {mentions->size(), "stored"});
}
