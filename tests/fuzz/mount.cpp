// An entry of an EDF's "mounts", from the submitting host to a node.
#include "edf/edf.hpp"
#include "edf/values.hpp"
#include "tests/fuzz/fuzz.hpp"

void brolga::fuzz::try_input(std::string_view input) {
    // "~USER" would make the result depend on this machine's accounts.
    for (size_t at = 0; at + 1 < input.size(); ++at) {
        if (input[at] == '~' && input[at + 1] != '/') {
            return;
        }
    }
    static const edf::Context context{
        {{"HOME", "/home/a"}, {"EMPTY", ""}, {"ODD", "/a:b$c}"}, {"UP", "../.."}, {"FLAG", "ro"}},
        "/project/in"};
    const auto parsed =
        unless_refused([&] { return edf::parse_mount(std::string(input), context); });
    if (!parsed || !*parsed) {
        return;
    }
    const edf::Environment sent{.mounts = {**parsed}};
    const edf::Environment received = edf::deserialise(edf::serialise(sent));
    require(edf::to_string(received.mounts.at(0)) == edf::to_string(**parsed),
            "a node reads what the submitting host accepted");

    const Variables job{{"SLURM_JOB_ID", "7"}, {"SLURM_SUBMIT_DIR", "/"}, {"SLURM_UP", ".."}};
    if (const auto resolved = unless_refused([&] { return edf::resolve(received, job, {}); })) {
        const std::string& target = resolved->mounts.at(0).target;
        require(target.starts_with('/') && target != "/", "a target lies below the root");
    }
}
