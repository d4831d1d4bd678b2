// Slurm's entry points for spank_brolga_mount.so, which a site loads to have the kernel mount the
// images of its own stores. A failure is only logged: the step then uses FUSE.

#include "plugin/spank.hpp"

#include "base/error.hpp"
#include "join/protocol.hpp"
#include "plugin/mount/listener.hpp"

namespace {

using namespace brolga;
using namespace brolga::plugin;

/// No static destructor may end it: tasks are forks of slurmstepd, and lack its thread.
mount::Listener* listener = nullptr;

template <typename Value>
Value item(spank_t spank, spank_item_t name) {
    Value value{};
    if (spank_get_item(spank, name, &value) != ESPANK_SUCCESS) {
        throw Error("Slurm did not describe the job");
    }
    return value;
}

template <typename Body>
int logged(const Body& body) noexcept {
    try {
        body();
    } catch (const std::exception& error) {
        slurm_info("brolga: kernel mounts: %s", error.what());
    }
    return 0;
}

}  // namespace

extern "C" {

// Declared first because in C++ the constants that SPANK_PLUGIN defines would be private.
extern const char plugin_name[];
extern const char plugin_type[];
extern const unsigned int plugin_version;
extern const unsigned int spank_plugin_version;
SPANK_PLUGIN(brolga_mount, 1)

int slurm_spank_init_post_opt(spank_t spank, int argc, char** argv) {
    if (spank_context() != S_CTX_REMOTE) {
        return 0;
    }
    return logged([&] {
        const auto step = item<uint32_t>(spank, S_JOB_STEPID);
        if (step != join::extern_step) {
            listener = new mount::Listener(item<uint32_t>(spank, S_JOB_ID), step,
                                           item<uid_t>(spank, S_JOB_UID), {argv, argv + argc});
        }
    });
}

int slurm_spank_exit(spank_t /*spank*/, int /*argc*/, char** /*argv*/) {
    delete std::exchange(listener, nullptr);
    return 0;
}

int slurm_spank_job_epilog(spank_t spank, int /*argc*/, char** /*argv*/) {
    return logged([&] { mount::release_job(item<uint32_t>(spank, S_JOB_ID)); });
}
}
