// brolga-hook STAGE SITE_DIRECTORY STATE_DIRECTORY [ARGUMENT...]: the OCI hook that Podman runs.

#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>

#include "base/error.hpp"
#include "hooks/actions/actions.hpp"
#include "hooks/actions/ssh.hpp"
#include "hooks/oci/hook_log.hpp"
#include "hooks/oci/stages.hpp"

namespace brolga::hooks {
namespace {

constexpr size_t max_input_size = 64 << 20;

void run_stage(const std::string& stage, const HookSettings& settings, const Names& arguments) {
    const std::string input = read_all(STDIN_FILENO, max_input_size, "the hook's input");
    if (stage == "precreate") {
        std::optional<std::string> edited = precreate_ahead(settings, input);
        if (!edited) {
            ReadCache cache{Catalogue::of_site(settings.site_directory)};
            edited = precreate(settings, input, cache);
        }
        write_all(STDOUT_FILENO, *edited, "Podman");
    } else if (stage == "ssh") {
        tell_user(settings.state_directory,
                  {Report::Kind::note, start_ssh(container_pid(input), arguments)});
    } else if (stage == "poststop" && arguments.empty()) {
        stop_mps(settings.state_directory);
    } else if (stage == "poststop") {
        stop_mps(arguments[0]);
        std::filesystem::remove_all(arguments[0]);
    } else {
        throw UsageError("unknown stage " + stage);
    }
}

int run_hook(const Names& words) {
    if (words.size() < 4) {
        throw UsageError("this program is an OCI hook, which Podman runs",
                         "\"brolga hooks definition\" prints its definition");
    }
    umask(022);
    const HookSettings settings{words[2], words[3]};
    try {
        run_stage(words[1], settings, Names(words.begin() + 4, words.end()));
    } catch (const std::exception& error) {
        tell_user(settings.state_directory, error);
        return 1;
    }
    return 0;
}

}  // namespace
}  // namespace brolga::hooks

int main(int argc, char** argv) {
    return brolga::guarded_main([&] { return brolga::hooks::run_hook({argv, argv + argc}); });
}
