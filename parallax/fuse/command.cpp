#include "parallax/fuse/command.hpp"

#include "base/layout.hpp"
#include "parallax/squashfs/thin.hpp"

namespace brolga::parallax::fuse {

namespace {

constexpr std::string_view own_server = "brolga-fuse";

}  // namespace

std::string server_program(const std::string& configured) {
    return configured == own_server ? installed_path("libexec/brolga/" + configured) : configured;
}

bool is_own_server(const std::vector<std::string>& command) {
    return command.at(0).ends_with(own_server);
}

std::vector<std::string> mount_command(const std::string& configured, const Image& image,
                                       const std::string& target) {
    std::string program = server_program(configured);
    if (!program.ends_with(own_server) && is_thin_file(image.path)) {
        program = server_program(std::string(own_server));
    }
    const std::string offset = std::to_string(image.offset);
    if (program.ends_with(own_server)) {
        std::vector<std::string> command{program, image.path, target, offset};
        if (!image.digest.empty()) {
            command.emplace_back("--stored");
        }
        return command;
    }
    std::string options = "ro,offset=" + offset;
    if (!image.owned_by_root) {
        // The overlay cannot copy up a file of an unknown owner. Only the slower of squashfuse's
        // two programs can disguise owners in every release.
        program.resize(program.size() - (program.ends_with("_ll") ? 3 : 0));
        options += ",uid=0,gid=0,kernel_cache,entry_timeout=86400,attr_timeout=86400";
    }
    return {program, "-f", "-o", options, image.path, target};
}

}  // namespace brolga::parallax::fuse
