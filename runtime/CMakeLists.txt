brolga_sources(sources)
add_library(brolga_runtime STATIC ${sources})
target_link_libraries(brolga_runtime PUBLIC brolga_edf brolga_parallax)
