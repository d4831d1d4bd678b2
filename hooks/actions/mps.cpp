// Starting and stopping NVIDIA's Multi-Process Service.

#include <fmt/core.h>

#include <filesystem>

#include "base/error.hpp"
#include "base/process.hpp"
#include "base/text.hpp"
#include "hooks/actions/actions.hpp"

namespace brolga::hooks {

namespace {

Output control_mps(const std::string& program, const std::string& state_directory,
                   const Names& arguments, std::string_view input) {
    // With no CUDA_VISIBLE_DEVICES, the daemon serves all the step's GPUs and not one task's.
    Command command{.argv = {program}, .env = mps_variables(state_directory)};
    command.env["PATH"] = fmt::format("{}:{}", directory_of(program), system_path);
    command.argv.insert(command.argv.end(), arguments.begin(), arguments.end());
    return run(command, Deadline::after(std::chrono::seconds(20)), input);
}

}  // namespace

std::string mps_directory(const std::string& state_directory) {
    return state_directory + "/mps";
}

std::string gpus_for_mps(RootFs& host, Catalogue& catalogue, const Variables& job) {
    const Names usable = usable_devices(host, catalogue.find("nvidia")->gpus);
    const size_t steps = parse_number<size_t>(value_or(job, "SLURM_GPUS_ON_NODE")).value_or(0);
    const size_t tasks = split(value_or(job, "CUDA_VISIBLE_DEVICES"), ',').size();
    // With MIG, one device may hold all of a step's GPUs.
    if (usable.size() < steps && tasks < steps) {
        throw Error(fmt::format("Slurm confines each task to some of the step's {} GPUs, so one "
                                "MPS daemon cannot serve them all",
                                steps),
                    "ask for the GPUs with --gpus-per-node, or add --gpu-bind=none, and choose "
                    "each task's GPU by SLURM_LOCALID");
    }
    return joined(usable, ",");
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
