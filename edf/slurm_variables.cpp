#include "edf/slurm_variables.hpp"

namespace brolga::edf {

bool is_job_variable(std::string_view name) {
    return name.starts_with("SLURM_") || name == "SLURMD_NODENAME";
}

bool is_task_variable(std::string_view name) {
    return name == "SLURM_PROCID" || name == "SLURM_LOCALID" || name == "SLURM_TASK_PID";
}

bool is_step_variable(std::string_view name) {
    return is_task_variable(name) || name.starts_with("SLURM_STEP") || name == "SLURM_NODEID" ||
           name == "SLURM_GTIDS" || name == "SLURMD_NODENAME";
}

bool is_rank_variable(std::string_view name) {
    return name.starts_with("PMI_") ||
           (name.starts_with("PMIX_") && !name.starts_with("PMIX_MCA_"));
}

bool belongs_to_slurm(std::string_view name) {
    return is_job_variable(name) || is_rank_variable(name) || name == "CUDA_VISIBLE_DEVICES" ||
           name == "ROCR_VISIBLE_DEVICES" || name == "GPU_DEVICE_ORDINAL" ||
           name == "ZE_AFFINITY_MASK";
}

bool steers_slurm_commands(std::string_view name) {
    if (name.starts_with("SLURM_CONF") || name == "SLURM_SACK_SOCKET") {
        return false;
    }
    return name.starts_with("SLURM") || name.starts_with("_SLURM") || name.starts_with("SRUN_") ||
           name.starts_with("SQUEUE_") || name.starts_with("PYXIS_") || is_rank_variable(name);
}

}  // namespace brolga::edf
