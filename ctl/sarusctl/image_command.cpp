#include "ctl/sarusctl/image_command.hpp"

#include <unistd.h>

#include "ctl/sarusctl/output.hpp"
#include "edf/edf.hpp"
#include "runtime/common/image_options.hpp"

namespace brolga::ctl {

std::vector<std::string> take_image_command(runtime::Request& request, const edf::Site& site,
                                            const Variables& variables) {
    edf::Environment& environment = request.environment;
    const bool wants_shell = isatty(STDIN_FILENO) != 0 && !is_called_as_sarusctl();
    if (wants_shell || request.pod || !environment.image) {
        return {};
    }
    parallax::Options options = runtime::image_options(site, variables);
    if (!request.pull.empty()) {
        options.pull = parallax::parse_pull_policy(request.pull);
    }
    const parallax::ImageConfig image =
        parallax::acquire(edf::resolve_image(environment, site, variables), "", options)
            .image.config;
    std::vector<std::string> command;
    if (environment.entrypoint.value || environment.entrypoint.origin.is_default()) {
        command = image.entrypoint;
        environment.entrypoint = {false, {"brolga run"}};
    }
    command.insert(command.end(), image.command.begin(), image.command.end());
    return command;
}

}  // namespace brolga::ctl
