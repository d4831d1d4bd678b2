brolga_sources(sources)
list(FILTER sources EXCLUDE REGEX "/main.cpp$")
add_library(brolga_mounter STATIC ${sources})
target_link_libraries(brolga_mounter PUBLIC brolga_join)

add_executable(brolga-mounter main.cpp)
target_link_libraries(brolga-mounter PRIVATE brolga_mounter brolga_embedded_fmt)
brolga_place(brolga-mounter libexec/brolga)
