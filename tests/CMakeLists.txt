add_subdirectory(unit)
if(BROLGA_WITH_SLURM)
  add_subdirectory(cluster)
endif()
