# Man pages. None is written by hand: section 1 comes from the command, the rest from docs/.

set(man ${PROJECT_BINARY_DIR}/share/man)
set(pages)

if(CMAKE_CROSSCOMPILING AND NOT CMAKE_CROSSCOMPILING_EMULATOR)
  message(STATUS "Leaving out the command's man pages, which need CMAKE_CROSSCOMPILING_EMULATOR")
else()
  add_custom_command(OUTPUT ${man}/man1/brolga.1 DEPENDS brolga VERBATIM
    COMMAND ${CMAKE_COMMAND} -E rm -rf ${man}/man1
    COMMAND brolga __manual ${man}/man1)
  list(APPEND pages ${man}/man1/brolga.1)
endif()

function(brolga_page_from document name section summary)
  set(source ${PROJECT_SOURCE_DIR}/docs/${document})
  set(page ${man}/man${section}/${name}.${section})
  set(script ${CMAKE_CURRENT_SOURCE_DIR}/markdown_to_man.cmake)
  add_custom_command(OUTPUT ${page} DEPENDS ${source} ${script} VERBATIM
    COMMAND ${CMAKE_COMMAND} -DLOWDOWN=${LOWDOWN} -DSOURCE=${source} -DPAGE=${page} -DNAME=${name}
      -DSECTION=${section} -DSUMMARY=${summary} -DVERSION=${PROJECT_VERSION} -P ${script})
  set(pages ${pages} ${page} PARENT_SCOPE)
endfunction()

find_program(LOWDOWN lowdown)
if(LOWDOWN)
  brolga_page_from(reference/edf.md brolga-edf 5 "The environment definition file")
  brolga_page_from(reference/pods.md brolga-pod 5 "Kubernetes manifests as environments")
  brolga_page_from(reference/configuration.md brolga.toml 5 "The site configuration of Brolga")
  brolga_page_from(reference/slurm.md brolga-slurm 7 "Containers with srun, sbatch and salloc")
  brolga_page_from(guides/admin.md brolga-admin 7 "Installing and looking after Brolga")
else()
  message(STATUS "Leaving out the man pages of sections 5 and 7, which need lowdown")
endif()

if(pages)
  add_custom_target(brolga_manual ALL DEPENDS ${pages})
  add_dependencies(brolga_products brolga_manual)
  install(DIRECTORY ${man} DESTINATION share)
endif()
