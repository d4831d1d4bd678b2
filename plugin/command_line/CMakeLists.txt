# What the plugin decides without Slurm's headers. "brolga doctor" uses it too.
brolga_sources(sources)
add_library(brolga_plugin STATIC ${sources})
target_link_libraries(brolga_plugin PUBLIC brolga_join)
