// The variables with which the ranks of a PyTorch job find each other.

#include "base/text.hpp"
#include "hooks/actions/actions.hpp"

namespace brolga::hooks {

namespace {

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

}  // namespace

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
        {"RANK", value_or(job, "SLURM_PROCID", "0")},
        {"LOCAL_RANK", value_or(job, "SLURM_LOCALID", "0")},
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
    if (tasks > node_count) {
        variables["OMP_NUM_THREADS"] = value_or(job, "SLURM_CPUS_PER_TASK", "1");
    }
    return variables;
}

}  // namespace brolga::hooks
