find_path(SLURM_INCLUDE_DIR slurm/spank.h REQUIRED)

brolga_sources(sources)
add_library(spank_brolga MODULE ${sources})
set_target_properties(spank_brolga PROPERTIES PREFIX ""
  LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
target_include_directories(spank_brolga SYSTEM PRIVATE ${SLURM_INCLUDE_DIR})
target_link_libraries(spank_brolga PRIVATE brolga_join)
# Every srun and slurmstepd loads the plugin, so it brings no shared library along. Slurm's own
# symbols come from the process that loads it.
target_link_options(spank_brolga PRIVATE -static-libstdc++ -static-libgcc
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
brolga_place(spank_brolga lib/slurm)
