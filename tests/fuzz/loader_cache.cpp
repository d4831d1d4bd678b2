// An image's /etc/ld.so.cache, and the one that the hook writes from it.
#include "hooks/binaries/loader_cache.hpp"

#include "tests/fuzz/fuzz.hpp"

void brolga::fuzz::try_input(std::string_view input) {
    const std::string name = "libmpi.so.12";
    const std::string path = "/host/" + name;
    const hooks::LoaderCache before{std::string(input)};
    const hooks::LoaderCache after(before.with({{name, path}}));

    require(after.find(name) == std::vector{path}, "the loader finds only the injected library");
    for (const hooks::LoaderCache::Entry& entry : before.entries()) {
        require(hooks::compare_names(entry.name, name) == 0 ||
                    after.find(entry.name) == before.find(entry.name),
                "the image's other libraries are found as before");
    }
}
