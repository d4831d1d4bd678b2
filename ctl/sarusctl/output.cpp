#include "ctl/sarusctl/output.hpp"

#include <unistd.h>

#include <cerrno>

#include "base/error.hpp"
#include "base/fd.hpp"
#include "base/process.hpp"
#include "base/text.hpp"
#include "ctl/json.hpp"

namespace brolga::ctl {

bool is_called_as_sarusctl() {
    return program_invocation_short_name == std::string_view("sarusctl");
}

int with_output_format(const std::string& format, const std::function<int()>& command) {
    if (format != "json" || !is_called_as_sarusctl()) {
        return command();
    }
    const Fd out = make_memory_file();
    const Fd err = make_memory_file();
    Process child = fork_process([&] {
        if (dup2(out.get(), STDOUT_FILENO) < 0 || dup2(err.get(), STDERR_FILENO) < 0) {
            throw SystemError("cannot capture the output");
        }
        return command();
    });
    const int status = child.wait(Deadline::never()).value_or(1);
    const auto text_in = [](const Fd& file) {
        return std::string(trim(read_tail(file.get(), 64 << 20)));
    };
    print_json({{"stdout", text_in(out)}, {"stderr", text_in(err)}, {"return_code", status}});
    return status;
}

}  // namespace brolga::ctl
