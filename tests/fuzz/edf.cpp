// An EDF with its [setup] table, from its file to a node.
#include "edf/edf.hpp"

#include "tests/fuzz/fuzz.hpp"

void brolga::fuzz::try_input(std::string_view input) {
    // These would make the result depend on this machine's accounts and files.
    if (input.find('~') != std::string_view::npos ||
        input.find("base_environment") != std::string_view::npos) {
        return;
    }
    static const edf::Context context{{{"HOME", "/home/a"}, {"EMPTY", ""}}, "/project/in"};
    const std::string path = private_file(input);
    if (const auto loaded = unless_refused([&] { return edf::load(path, context, {}); })) {
        const std::string sent = edf::serialise(*loaded);
        require(edf::serialise(edf::deserialise(sent)) == sent,
                "a node reads what the submitting host accepted");
    }
}
