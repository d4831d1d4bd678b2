// An image file: SIF's tables, the SquashFS behind them, and the scripts that configure it.
#include <fmt/core.h>

#include "base/fd.hpp"
#include "parallax/image_file/image_file.hpp"
#include "tests/fuzz/fuzz.hpp"

// libsquashfs asks for as much memory as an inode claims, and reports an error if there is none.
extern "C" const char* __asan_default_options() {  // NOLINT(bugprone-reserved-identifier)
    return "allocator_may_return_null=1:max_allocation_size_mb=256";
}

void brolga::fuzz::try_input(std::string_view input) {
    const Fd file = make_memory_file(input);
    const auto image = unless_refused(
        [&] { return parallax::open_image_file(fmt::format("/proc/self/fd/{}", file.get())); });
    if (image) {
        require(input.substr(image->offset).starts_with("hsqs"), "what is mounted is a SquashFS");
    }
}
