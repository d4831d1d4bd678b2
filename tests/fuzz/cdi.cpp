// A site's CDI file in either form, and an image's NVIDIA_REQUIRE_* variables.
#include "hooks/selection/cdi.hpp"

#include "hooks/actions/cuda.hpp"
#include "tests/fuzz/fuzz.hpp"

void brolga::fuzz::try_input(std::string_view input) {
    const std::string text(input);
    if (const auto file = unless_refused([&] { return hooks::parse_cdi_file("a.yaml", text); })) {
        for (const auto& [key, values] : file->values) {
            require(!values.empty(), "a key is listed only with its values");
        }
    }
    unless_refused([&] { return hooks::meets_requirement({"550.54.15", "12.4", ""}, text); });
}
