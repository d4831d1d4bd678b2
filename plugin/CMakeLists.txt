find_path(SLURM_INCLUDE_DIR slurm/spank.h REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(spank_brolga MODULE ${sources})
set_target_properties(spank_brolga PROPERTIES PREFIX ""
  LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
target_include_directories(spank_brolga SYSTEM PRIVATE ${SLURM_INCLUDE_DIR})
# Every srun and slurmstepd loads the plugin. Slurm's own symbols come from that process.
target_link_libraries(spank_brolga PRIVATE brolga_plugin brolga_embedded_fmt ${CMAKE_DL_LIBS})
target_link_options(spank_brolga PRIVATE
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
brolga_place(spank_brolga lib/slurm)
