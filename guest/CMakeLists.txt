# Static, so that it runs in an image with any C library or none.
brolga_sources(sources)
add_executable(brolga-guest ${sources} ${PROJECT_SOURCE_DIR}/base/wire.cpp)
include(CheckLinkerFlag)
check_linker_flag(CXX -static-pie BROLGA_HAS_STATIC_PIE)
target_link_options(brolga-guest PRIVATE -s)
# Among the libraries, as these must come after CMake's own -pie, which would undo them.
if(BROLGA_HAS_STATIC_PIE)
  target_link_libraries(brolga-guest PRIVATE -static-pie)
else()
  target_link_libraries(brolga-guest PRIVATE -no-pie -static)
endif()
brolga_place(brolga-guest libexec/brolga)
