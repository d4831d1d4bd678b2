// brolga-fuse IMAGE TARGET [OFFSET] [--stored]: mounts a SquashFS, and serves it until it is
// unmounted. --stored says that the file is a store's. The keeper adds the options of an
// `Assignment`.

#include <malloc.h>

#include <charconv>
#include <string>
#include <vector>

#include "base/error.hpp"
#include "parallax/fuse/server.hpp"

int main(int argc, char** argv) {
    // A block's buffer is reused at once. Giving it back to the kernel in between, as malloc would,
    // costs as much as decompressing it.
    mallopt(M_MMAP_THRESHOLD, 4 << 20);
    mallopt(M_TRIM_THRESHOLD, 16 << 20);
    mallopt(M_ARENA_MAX, 1);
    return brolga::guarded_main([&] {
        std::vector<std::string> words(argv + 1, argv + argc);
        const auto assignment = brolga::parallax::fuse::take_options(words);
        const bool is_stored = std::erase(words, "--stored") > 0;
        const std::string number = words.size() == 3 ? words[2] : "0";
        uint64_t offset = 0;
        const auto parsed = std::from_chars(number.data(), number.data() + number.size(), offset);
        if (words.size() < 2 || words.size() > 3 || parsed.ec != std::errc() || *parsed.ptr != 0) {
            throw brolga::UsageError("usage: brolga-fuse IMAGE TARGET [OFFSET] [--stored]");
        }
        brolga::parallax::fuse::serve(words[0], offset, words[1], is_stored, assignment);
        return 0;
    });
}
