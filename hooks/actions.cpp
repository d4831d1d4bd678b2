#include "hooks/actions.hpp"

#include <fmt/core.h>

#include <cctype>
#include <filesystem>

#include "base/error.hpp"
#include "base/process.hpp"
#include "base/text.hpp"

namespace brolga::hooks {

namespace {

constexpr std::string_view compat_directory = "/usr/local/cuda/compat";

/// The note is JSON with a list of the driver branches that the library can work with.
bool lists_branch(std::string note, unsigned long branch) {
    std::transform(note.begin(), note.end(), note.begin(),
                   [](unsigned char letter) { return std::tolower(letter); });
    const size_t start = note.find('[', note.find("\"driver\""));
    if (start == std::string::npos) {
        return false;
    }
    const Names numbers = split(note.substr(start + 1, note.find(']', start) - start - 1), ',');
    return std::any_of(numbers.begin(), numbers.end(), [&](const std::string& number) {
        return parse_number<unsigned long>(trim(number)) == branch;
    });
}

/// The first host of a Slurm list such as "nid[007-009,012],gpu1".
std::string first_host(std::string_view list) {
    std::string host;
    bool skipping = false;
    bool in_range = false;
    for (const char letter : list) {
        if (letter == '[' || letter == ']') {
            in_range = letter == '[';
            skipping = false;
        } else if (in_range && (letter == ',' || letter == '-')) {
            skipping = true;
        } else if (letter == ',') {
            break;
        } else if (!skipping) {
            host += letter;
        }
    }
    return host;
}

/// A node's entry in a list such as "2(x3),1".
std::optional<unsigned long> tasks_on_node(std::string_view list, unsigned long node) {
    for (const std::string& entry : split(list, ',')) {
        const size_t open = entry.find("(x");
        const unsigned long repeats =
            open == std::string::npos
                ? 1
                : parse_number<unsigned long>(entry.substr(open + 2, entry.size() - open - 3))
                      .value_or(1);
        if (node < repeats) {
            return parse_number<unsigned long>(entry.substr(0, open));
        }
        node -= repeats;
    }
    return std::nullopt;
}

unsigned long rendezvous_port(unsigned long job, unsigned long step, PortRange ephemeral) {
    // The wider gap beside the kernel's own range, clear of the well-known services if possible.
    const int floor = ephemeral.first > 21000 ? 20000 : 1024;
    PortRange gap{floor, ephemeral.first - 1};
    if (65535 - ephemeral.second > gap.second - gap.first + 1) {
        gap = {ephemeral.second + 1, 65535};
    }
    if (gap.second < gap.first) {
        gap = {20000, 32767};
    }
    // A job's steps get consecutive ports, and consecutive jobs start far apart.
    constexpr unsigned long job_stride = 1009;
    return gap.first + (job * job_stride + step) % (gap.second - gap.first + 1);
}

Output control_mps(const std::string& program, const std::string& state_directory,
                   const Names& arguments, std::string_view input) {
    // With no CUDA_VISIBLE_DEVICES, the daemon serves all the step's GPUs and not one task's.
    Command command{.argv = {program}, .env = mps_variables(state_directory)};
    command.env["PATH"] = fmt::format("{}:{}", directory_of(program), system_path);
    command.argv.insert(command.argv.end(), arguments.begin(), arguments.end());
    return run(command, Deadline::after(std::chrono::seconds(20)), input);
}

}  // namespace

void use_cuda_compat(Injector& injector, Image& image, Offer& offer, const Feature& feature,
                     const Annotations& annotations) {
    const Names found = image.tree().glob(fmt::format("{}/libcuda.so.*.*", compat_directory));
    const std::optional<Binary> compat =
        found.empty() ? std::nullopt : image.tree().binary(found[0]);
    if (!compat || offer.libraries.empty() || feature.option("compat", annotations) == "false") {
        return;
    }
    const auto hosts = LibraryName::parse(file_name_of(offer.libraries[0].file.path));
    const auto images = LibraryName::parse(file_name_of(compat->path));
    if (!hosts || !images || images->version <= hosts->version) {
        return;
    }
    const auto note = compat->elf->note(".note.cuda.fwd_compatibility");
    if (!(note ? lists_branch(std::string(*note), hosts->number(0))
               : images->number(0) > hosts->number(0))) {
        return;
    }
    const std::string why = "CUDA forward compatibility: it is newer than the host's driver";
    for (const std::string& path :
         image.tree().glob(fmt::format("{}/lib*.so*", compat_directory))) {
        const std::optional<Binary> file = image.tree().binary(path);
        if (!file || file->elf->soname.empty()) {
            continue;
        }
        Names names{file_name_of(file->elf->soname)};
        std::erase_if(offer.libraries, [&](const HostLibrary& library) {
            const bool replaced = contains(library.names, names[0]);
            names = replaced ? library.names : names;
            return replaced;
        });
        for (const std::string& name : names) {
            injector.prefer_image(name, file->path, feature.name, why);
        }
    }
}

PortRange ephemeral_ports() {
    const Names ends =
        split(read_file_if_exists("/proc/sys/net/ipv4/ip_local_port_range", 64).value_or(""), '\t');
    const auto end = [&](size_t index, int usual) {
        return index < ends.size() ? parse_number<int>(trim(ends[index])).value_or(usual) : usual;
    };
    return {end(0, 32768), end(1, 60999)};
}

Variables pytorch_variables(const Variables& job, PortRange ephemeral) {
    const auto number = [&](std::string_view name, unsigned long fallback) {
        return parse_number<unsigned long>(value_or(job, name)).value_or(fallback);
    };
    const std::string nodes = value_or(job, "SLURM_STEP_NODELIST");
    if (nodes.empty() && job.contains("SLURM_JOB_ID")) {
        // A batch script's steps would inherit these, and take them for the user's own.
        return {};
    }
    const unsigned long tasks = number("SLURM_STEP_NUM_TASKS", number("SLURM_NTASKS", 1));
    const unsigned long node_count = number("SLURM_STEP_NUM_NODES", 1);
    const unsigned long node = number("SLURM_NODEID", 0);
    const std::string address =
        value_or(job, "MASTER_ADDR", nodes.empty() ? "localhost" : first_host(nodes));
    const std::string port =
        value_or(job, "MASTER_PORT",
                 std::to_string(rendezvous_port(number("SLURM_JOB_ID", 0),
                                                number("SLURM_STEP_ID", 0), ephemeral)));
    Variables variables{
        {"MASTER_ADDR", address},
        {"MASTER_PORT", port},
        {"WORLD_SIZE", std::to_string(tasks)},
        {"LOCAL_WORLD_SIZE",
         std::to_string(
             tasks_on_node(value_or(job, "SLURM_STEP_TASKS_PER_NODE"), node).value_or(1))},
        // torchrun takes its options' defaults from these.
        {"PET_MASTER_ADDR", address},
        {"PET_MASTER_PORT", port},
        {"PET_NNODES", std::to_string(node_count)},
        {"PET_NODE_RANK", std::to_string(node)},
    };
    if (nodes.empty()) {
        variables.insert({{"RANK", "0"}, {"LOCAL_RANK", "0"}});
    } else {
        variables.insert({{"BROLGA_TASK_DEFAULT_RANK", "SLURM_PROCID"},
                          {"BROLGA_TASK_DEFAULT_LOCAL_RANK", "SLURM_LOCALID"}});
    }
    if (tasks > node_count) {
        variables["OMP_NUM_THREADS"] = value_or(job, "SLURM_CPUS_PER_TASK", "1");
    }
    return variables;
}

std::string mps_directory(const std::string& state_directory) {
    return state_directory + "/mps";
}

Variables mps_variables(const std::string& state_directory) {
    return {{"CUDA_MPS_PIPE_DIRECTORY", mps_directory(state_directory)},
            {"CUDA_MPS_LOG_DIRECTORY", mps_directory(state_directory)}};
}

void start_mps(const Feature& feature, const std::string& state_directory) {
    const std::string name = value_or(feature.options, "program");
    const std::string program = find_host_program(name, {}).value_or(name);
    std::filesystem::create_directories(mps_directory(state_directory));
    const Output output = control_mps(program, state_directory, {"-d"}, {});
    if (output.status != 0) {
        throw Error(fmt::format("{}: {} failed: {}", feature.name, program,
                                trim(output.err.empty() ? output.out : output.err)),
                    "check that the step has a GPU");
    }
    write_file(state_directory + "/mps-program", program);
}

void stop_mps(const std::string& state_directory) {
    if (const auto program = read_file_if_exists(state_directory + "/mps-program", 4096)) {
        control_mps(*program, state_directory, {}, "quit\n");
    }
}

}  // namespace brolga::hooks
