// Slurm's entry points. No exception passes them.

#include <unistd.h>

#include <cstdio>
#include <cstdlib>

#include "base/error.hpp"
#include "base/log.hpp"
#include "join/protocol.hpp"
#include "plugin/client.hpp"
#include "plugin/guard.hpp"
#include "plugin/node.hpp"
#include "plugin/registration.hpp"
#include "plugin/slurm_options.hpp"
#include "plugin/spank.hpp"

namespace {

using namespace brolga;
using namespace brolga::plugin;

Settings settings;

bool in_client() {
    return spank_context() == S_CTX_LOCAL || spank_context() == S_CTX_ALLOCATOR;
}

/// A failure stops srun, sbatch or salloc. In a daemon it is only logged: it would drain the node.
template <typename Body>
int guarded(const Body& body) noexcept {
    try {
        body();
        return 0;
    } catch (const std::exception& error) {
        if (!in_client()) {
            slurm_error("brolga: %s", error.what());
            return 0;
        }
        std::fprintf(stderr, "brolga: %s", describe(error, wants_colour(STDERR_FILENO)).c_str());
        return -1;
    }
}

/// As the command ends, since only then have all other plugins added their options.
void list_options_if_asked() noexcept {
    if (std::getenv(join::list_options_variable) != nullptr && in_client()) {
        unsetenv(join::list_options_variable);
        guarded(print_slurm_options);
    }
}

}  // namespace

extern "C" {

// Declared first because in C++ the constants that SPANK_PLUGIN defines would be private.
extern const char plugin_name[];
extern const char plugin_type[];
extern const unsigned int plugin_version;
extern const unsigned int spank_plugin_version;
SPANK_PLUGIN(brolga, 1)

int slurm_spank_init(spank_t spank, int argc, char** argv) {
    return guarded([&] {
        settings = parse_settings({argv, argv + argc});
        if (in_client()) {
            client::forget_inherited_options();
            guard::disarm_batch_script();
            // srun calls no plugin's exit unless it has started a job.
            if (std::getenv(join::list_options_variable) != nullptr) {
                std::atexit(list_options_if_asked);
            }
        }
        // scrontab would accept the options and never pass them on, so its jobs would run on the
        // host.
        if ((in_client() && !is_called("scrontab")) || spank_context() == S_CTX_REMOTE) {
            register_options(spank, settings);
        }
    });
}

int slurm_spank_init_post_opt(spank_t spank, int /*argc*/, char** /*argv*/) {
    return guarded([&] {
        if (in_client()) {
            client::submit(spank, settings);
        } else if (spank_context() == S_CTX_REMOTE) {
            node::prepare(spank);
        }
    });
}

int slurm_spank_local_user_init(spank_t spank, int /*argc*/, char** /*argv*/) {
    return guarded([&] { client::prepare_launch(spank, settings); });
}

int slurm_spank_task_init(spank_t spank, int /*argc*/, char** /*argv*/) {
    // Returning -1 has the same effect, but Slurm then adds two lines of its own for every task,
    // and ignores the failure of a plugin that plugstack.conf calls optional.
    if (!node::enter(spank, settings)) {
        _exit(1);
    }
    return 0;
}

int slurm_spank_task_exit(spank_t /*spank*/, int /*argc*/, char** /*argv*/) {
    return guarded(node::task_ended);
}

int slurm_spank_exit(spank_t spank, int /*argc*/, char** /*argv*/) {
    return guarded([&] {
        list_options_if_asked();
        node::finish(spank, settings);
    });
}
}
