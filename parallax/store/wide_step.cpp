#include "parallax/store/wide_step.hpp"

#include "base/text.hpp"
#include "parallax/common/errors.hpp"

namespace brolga::parallax {

namespace {

constexpr unsigned wide_step_nodes = 128;
constexpr std::chrono::seconds head_start{1};

std::optional<unsigned> number(const Variables& variables, const char* name) {
    return parse_number<unsigned>(value_or(variables, name));
}

}  // namespace

bool is_in_wide_step(const Variables& variables) {
    const auto nodes = number(variables, "SLURM_STEP_NUM_NODES");
    return nodes && *nodes >= number(variables, "BROLGA_WIDE_STEP_NODES").value_or(wide_step_nodes);
}

bool let_first_node_begin(const Variables& variables) {
    if (!is_in_wide_step(variables) || number(variables, "SLURM_NODEID").value_or(0) == 0) {
        return false;
    }
    pause_for(head_start);
    return true;
}

}  // namespace brolga::parallax
