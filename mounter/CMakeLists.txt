brolga_sources(sources)
add_executable(brolga-mounter ${sources})
target_link_libraries(brolga-mounter PRIVATE brolga_join brolga_embedded_fmt)
brolga_place(brolga-mounter libexec/brolga)
