// SLURM_BROLGA_REQUEST, which any user can set.
#include "runtime/common/request.hpp"

#include "edf/edf.hpp"
#include "tests/fuzz/fuzz.hpp"

void brolga::fuzz::try_input(std::string_view input) {
    const auto request = unless_refused([&] { return runtime::decode_request(input); });
    if (!request) {
        return;
    }
    const std::string line = runtime::encode(*request);
    require(line.find_first_of(std::string_view("\n\0", 2)) == std::string::npos,
            "a request is one line");
    require(runtime::encode(runtime::decode_request(line)) == line,
            "a request reads back as it is written");

    const Variables job{{"SLURM_JOB_ID", "7"}, {"SLURM_PROCID", "0"}};
    const Variables image{{"PATH", "/bin"}};
    unless_refused([&] {
        return edf::container_variables(edf::resolve(request->environment, job, image), job, image);
    });
}
