// A pod's manifest, from the submitting host to a node; and the same input as a forged pod.
#include "pod/manifest.hpp"

#include <fmt/core.h>

#include "base/fd.hpp"
#include "tests/fuzz/fuzz.hpp"

void brolga::fuzz::try_input(std::string_view input) {
    const auto reads_back = [](const pod::Pod& pod) {
        const std::string sent = pod::serialise(pod);
        require(pod::serialise(pod::deserialise(sent)) == sent, "a node reads what was accepted");
    };
    if (input.starts_with("1|")) {
        if (const auto forged = unless_refused([&] { return pod::deserialise(input); })) {
            reads_back(*forged);
        }
        return;
    }

    static const edf::Context context{{{"HOME", "/home/a"}, {"SCRATCH", "/s"}}, "/project"};
    const Fd file = make_memory_file(input);
    pod::Source source(fmt::format("/proc/self/fd/{}", file.get()), context);
    const pod::Definition definition = pod::read_manifest(source);
    const std::vector<Error> faults = source.faults.sorted();
    for (const Error& fault : faults) {
        // Other faults may quote these words from the input.
        constexpr std::string_view crash = "the YAML reader ended";
        require(describe(fault).find(crash) == std::string::npos ||
                    input.find(crash) != std::string_view::npos,
                "brolga-yaml survives");
    }
    if (faults.empty()) {
        reads_back(definition.pod.value());
    }
}
