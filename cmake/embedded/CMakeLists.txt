# For what starts on every launch: loading the C++ runtime, and the libraries that need it, would
# cost each program more than a millisecond. With their code linked in, --as-needed drops them.
add_library(brolga_embedded_fmt OBJECT fmt.cpp)
target_link_libraries(brolga_embedded_fmt PRIVATE fmt::fmt)
target_link_options(brolga_embedded_fmt INTERFACE -static-libstdc++ -static-libgcc)

add_library(brolga_embedded_toml OBJECT toml.cpp)
target_link_libraries(brolga_embedded_toml PRIVATE PkgConfig::TOML)
