brolga_sources(sources)
add_library(brolga_join STATIC ${sources})
target_link_libraries(brolga_join PUBLIC brolga_base Threads::Threads)
