# Static, so that it runs in an image with any C library or none.
brolga_sources(sources)
add_executable(brolga-guest ${sources} ${PROJECT_SOURCE_DIR}/base/wire.cpp)
target_link_options(brolga-guest PRIVATE -static -s)
brolga_place(brolga-guest libexec/brolga)
