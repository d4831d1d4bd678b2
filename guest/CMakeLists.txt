# Static, so that it runs in an image with any C library or none.
brolga_sources(sources)
add_executable(brolga-guest ${sources} ${PROJECT_SOURCE_DIR}/base/wire.cpp)
include(CheckLinkerFlag)
check_linker_flag(CXX -static-pie BROLGA_HAS_STATIC_PIE)
target_link_options(brolga-guest PRIVATE $<IF:$<BOOL:${BROLGA_HAS_STATIC_PIE}>,-static-pie,-static> -s)
brolga_place(brolga-guest libexec/brolga)
