#include "base/layout.hpp"

#include <dlfcn.h>
#include <link.h>
#include <unistd.h>

#include <array>
#include <climits>
#include <filesystem>

namespace brolga {

namespace {

std::filesystem::path find_prefix() {
    Dl_info info{};
    link_map* object = nullptr;
    dladdr1(reinterpret_cast<void*>(&find_prefix), &info, reinterpret_cast<void**>(&object),
            RTLD_DL_LINKMAP);
    // The loader's name for the main program is empty.
    const bool in_plugin = object != nullptr && object->l_name[0] != '\0';
    // Neither needs the file to exist: an upgrade may have replaced it since this process began.
    const auto directory = (in_plugin ? std::filesystem::weakly_canonical(object->l_name)
                                      : std::filesystem::read_symlink("/proc/self/exe"))
                               .parent_path();
    // Everything is in bin, or two levels down: libexec/brolga, lib/slurm, tests/unit.
    return directory.filename() == "bin" ? directory.parent_path()
                                         : directory.parent_path().parent_path();
}

}  // namespace

std::string_view version() {
    return BROLGA_VERSION;
}

std::string installed_path(std::string_view relative) {
    static const std::filesystem::path prefix = find_prefix();
    return prefix / relative;
}

std::string host_name() {
    std::array<char, HOST_NAME_MAX + 1> name{};
    gethostname(name.data(), name.size() - 1);
    return name.data();
}

}  // namespace brolga
