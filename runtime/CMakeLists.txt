file(GLOB sources CONFIGURE_DEPENDS *.cpp pod/*.cpp save/*.cpp)
add_library(brolga_runtime STATIC ${sources})
brolga_precompile(brolga_runtime)
target_link_libraries(brolga_runtime PUBLIC brolga_edf brolga_pod brolga_parallax brolga_hooks brolga_join)

add_executable(brolga-helper helper/main.cpp)
target_link_libraries(brolga-helper PRIVATE brolga_runtime brolga_embedded_fmt brolga_embedded_toml)
add_dependencies(brolga-helper brolga-guest brolga-yaml)
brolga_place(brolga-helper libexec/brolga)
