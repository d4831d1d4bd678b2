# Parsing the standard headers takes a third of the build's time, so large targets do it once.
# -DCMAKE_DISABLE_PRECOMPILE_HEADERS=ON turns that off, to find a missing #include or for ccache.
function(brolga_precompile target)
  target_precompile_headers(${target} PRIVATE
    <algorithm> <array> <chrono> <filesystem> <functional> <map> <memory> <optional> <set> <span>
    <string> <variant> <vector> <fmt/core.h> ${ARGN})
endfunction()
