// An environment as a Jupyter kernel.

#include <fmt/core.h>
#include <sys/signalfd.h>

#include <csignal>
#include <filesystem>

#include "base/atomic_file.hpp"
#include "base/error.hpp"
#include "base/layout.hpp"
#include "base/text.hpp"
#include "ctl/command.hpp"
#include "ctl/environments/run_here.hpp"
#include "ctl/json.hpp"
#include "edf/edf.hpp"
#include "edf/template.hpp"
#include "runtime/common/account.hpp"

namespace brolga::ctl {
namespace {

namespace fs = std::filesystem;

struct {
    std::string action;
    std::string edf;
    std::string name;
    std::string display_name;
    std::string python = "python3";
    std::string connection_file;
    std::string relative_to;
    bool force = false;
} given;

/// Jupyter signals our whole process group, which the kernel has left so as not to be interrupted
/// twice. A kernel ends when its server's process does, but cannot see that from below us.
int wait_for_kernel(Process& kernel, const Variables& variables) {
    const Fd signals = catch_signals({SIGINT, SIGQUIT, SIGTERM, SIGHUP});
    const bool has_server = parse_number<pid_t>(value_or(variables, "JPY_PARENT_PID")) == getppid();
    const Fd server = has_server ? open_process(getppid()) : Fd();
    while (wait_readable({signals.get(), kernel.fd(), server.get()}, Deadline::never()) == 0) {
        if (signalfd_siginfo info{}; read(signals.get(), &info, sizeof info) > 0) {
            killpg(kernel.pid(), static_cast<int>(info.ssi_signo));
        }
    }
    kernel.signal(SIGKILL);
    return kernel.wait(Deadline::never()).value_or(1);
}

/// Jupyter starts a kernel in the notebook's directory, which must not change what an EDF means.
std::string start_of_paths() {
    return given.relative_to.empty() ? fs::current_path() : fs::absolute(given.relative_to);
}

int run_python(const std::vector<std::string>& arguments) {
    const edf::Context context = edf::current_context();
    const edf::Site site = edf::load_site(edf::default_site_directory(context.variables));
    const edf::Context installed{context.variables, start_of_paths()};
    runtime::Request request = runtime::request_for(pod::load(given.edf, installed, site));
    if (!request.environment.image) {
        throw Error(quote(given.edf) + " names no image for the kernel");
    }
    if (!given.connection_file.empty()) {
        add_bind(request.environment, given.connection_file, "", false,
                 "the kernel's connection file");
    }
    const join::Step step = checked_step(request, context, site);
    request.job_options = {"environment=" + given.edf};
    runtime::ForegroundContainer running({.step = step, .request = request});
    runtime::Container container = running.container();
    container.variables["PWD"] = container.working_directory =
        entrance_from_here(container, request.environment, context).directory;
    container.variables["JPY_PARENT_PID"] = std::to_string(getpid());
    std::vector<std::string> command{given.python};
    command.insert(command.end(), arguments.begin(), arguments.end());
    Process kernel = fork_process([&] {
        setsid();
        return runtime::execute_inside(container, container.variables, command);
    });
    return finish(running, wait_for_kernel(kernel, context.variables));
}

std::string checked_name() {
    std::string name =
        given.name.empty() ? "brolga-" + fs::path(given.edf).stem().string() : given.name;
    for (char& letter : name) {
        const auto byte = static_cast<unsigned char>(letter);
        const bool is_allowed = std::isalnum(byte) != 0 || letter == '-' || letter == '_' ||
                                (letter == '.' && &letter != name.data());
        if (!is_allowed && !given.name.empty()) {
            throw UsageError(quote(given.name) + " cannot be a kernel's name",
                             R"(use letters, digits, "-" and "_")");
        }
        letter = is_allowed ? static_cast<char>(std::tolower(byte)) : '-';
    }
    return name;
}

fs::path kernels_directory(const Variables& variables) {
    const std::string home = value_or(variables, "HOME", runtime::own_account().home);
    const std::string data = value_or(variables, "XDG_DATA_HOME", home + "/.local/share");
    return fs::path(value_or(variables, "JUPYTER_DATA_DIR", data + "/jupyter")) / "kernels";
}

Json kernel_spec(const Variables& variables) {
    // A hub's server has not read the user's shell profile.
    Json kept = Json::object();
    for (const char* name : {"EDF_PATH", "EDF_IMAGESTORE", "EDF_IMAGESTORE_PATH"}) {
        if (variables.contains(name)) {
            kept[name] = edf::escape(variables.at(name));
        }
    }
    const bool is_path =
        given.edf.find_first_of("./") != std::string::npos && fs::is_regular_file(given.edf);
    const std::string edf = is_path ? fs::absolute(given.edf).string() : given.edf;
    return {{"argv",
             {installed_path("bin/brolga"), "kernel", "start", edf, "--python", given.python,
              "--relative-to", start_of_paths(), "--connection-file", "{connection_file}"}},
            {"display_name", given.display_name.empty()
                                 ? fs::path(given.edf).stem().string() + " (Brolga)"
                                 : given.display_name},
            {"language", "python"},
            {"env", kept}};
}

int install() {
    const Variables variables = current_variables();
    const fs::path directory = kernels_directory(variables) / checked_name();
    const std::string spec = dump(kernel_spec(variables), 2) + "\n";
    if (!given.force &&
        read_file_if_exists(directory / "kernel.json", 1 << 20).value_or(spec) != spec) {
        throw Error(fmt::format("a different kernel is already named {}", quote(checked_name())),
                    "choose another name with --name, or add --force to replace it");
    }
    // This also imports the image and runs [setup], for which Jupyter would not wait.
    if (run_python({"-c", "import ipykernel"}) != 0) {
        throw Error(fmt::format("{} cannot import ipykernel in this environment", given.python),
                    "add run = [\"pip install ipykernel\"] under [setup], or give --python");
    }
    fs::create_directories(directory);
    write_file_atomically(directory / "kernel.json", spec);
    fmt::print("{}\n", directory.string());
    return 0;
}

int run_kernel() {
    if ((given.action == "start") == given.connection_file.empty()) {
        throw UsageError(R"("start" takes --connection-file, and "install" does not)",
                         "see \"brolga kernel --help\"");
    }
    return given.action == "install" ? install()
                                     : run_python({"-m", "ipykernel_launcher", "-f",
                                                   fs::absolute(given.connection_file)});
}

const Registration registration({
    .name = "kernel",
    .group = "Environments",
    .summary = "Install an environment as a Jupyter kernel",
    .examples = {"brolga kernel install train.toml",
                 "brolga kernel install train.toml --name torch --display-name PyTorch"},
    .arguments = {{"ACTION",
                   &given.action,
                   "You install a kernel, and Jupyter starts it",
                   "",
                   true,
                   {"install", "start"}},
                  {"EDF", &given.edf, "A path, or a name on EDF_PATH", "", true},
                  {"--name", &given.name, "The kernel's name (default: brolga- and the EDF's name)",
                   "NAME"},
                  {"--display-name", &given.display_name, "What Jupyter's menus call it", "TEXT"},
                  {"--python", &given.python, "The image's Python (default: python3)", "PROGRAM"},
                  {"--relative-to", &given.relative_to,
                   "Where the EDF's relative paths start (default: here)", "DIR"},
                  {"--force", &given.force, "Replace a different kernel of the same name"},
                  {"--connection-file", &given.connection_file, "For start, from Jupyter", "FILE"}},
    .run = run_kernel,
});

}  // namespace
}  // namespace brolga::ctl
