// The command line of the `apptainer` shim, with its two forms of bind mount.
#include "base/text.hpp"
#include "ctl/apptainer/command_line.hpp"
#include "tests/fuzz/fuzz.hpp"

void brolga::fuzz::try_input(std::string_view input) {
    using namespace ctl::apptainer;
    const std::string text(input.substr(0, input.find('\0')));
    const size_t first = std::min(text.find('\n'), text.size());
    const Variables variables{{"APPTAINER_BIND", text.substr(std::min(first + 1, text.size()))}};
    const auto line = unless_refused(
        [&] { return parse_command_line(split(text.substr(0, first), '|', true), variables); });
    for (const Bind& bind : line ? line->binds : std::vector<Bind>()) {
        require(!bind.source.empty(), "a mount has a source");
    }
}
