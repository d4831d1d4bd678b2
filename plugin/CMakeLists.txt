find_path(SLURM_INCLUDE_DIR slurm/spank.h REQUIRED)

# Makes the plugin NAME from the C++ files in DIRECTORY.
function(brolga_spank_plugin name directory)
  file(GLOB sources CONFIGURE_DEPENDS ${directory}/*.cpp)
  add_library(${name} MODULE ${sources})
  set_target_properties(${name} PROPERTIES PREFIX ""
    LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
  target_include_directories(${name} SYSTEM PRIVATE ${SLURM_INCLUDE_DIR})
  # Every srun and slurmstepd loads the plugin. Slurm's own symbols come from that process.
  target_link_libraries(${name} PRIVATE brolga_plugin brolga_embedded_fmt ${CMAKE_DL_LIBS})
  target_link_options(${name} PRIVATE
    LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
  brolga_place(${name} lib/slurm)
endfunction()

brolga_spank_plugin(spank_brolga ${CMAKE_CURRENT_SOURCE_DIR})
brolga_spank_plugin(spank_brolga_mount ${CMAKE_CURRENT_SOURCE_DIR}/mount)
# Its thread must keep its code if Slurm unloads plugins without calling their exit.
target_link_options(spank_brolga_mount PRIVATE LINKER:-z,nodelete)
add_dependencies(spank_brolga_mount brolga-mounter)
