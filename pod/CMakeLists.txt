file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(brolga_pod STATIC ${sources})
brolga_precompile(brolga_pod)
target_link_libraries(brolga_pod PUBLIC brolga_edf)

# A program of its own, so that a launch without a pod never loads yaml-cpp.
pkg_check_modules(YAML REQUIRED IMPORTED_TARGET yaml-cpp)
add_executable(brolga-yaml reader/main.cpp)
target_link_libraries(brolga-yaml PRIVATE brolga_pod PkgConfig::YAML)
brolga_place(brolga-yaml libexec/brolga)
