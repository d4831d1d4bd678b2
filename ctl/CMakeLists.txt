# Apptainer's command line is a library, so that unit tests can parse with it.
set(parser ${CMAKE_CURRENT_SOURCE_DIR}/apptainer/binds.cpp
  ${CMAKE_CURRENT_SOURCE_DIR}/apptainer/command_line.cpp)
add_library(brolga_apptainer STATIC ${parser})
target_link_libraries(brolga_apptainer PUBLIC brolga_base)

brolga_sources(sources)
list(REMOVE_ITEM sources ${parser})
add_executable(brolga ${sources})
brolga_precompile(brolga)
target_link_libraries(brolga PRIVATE brolga_runtime brolga_plugin brolga_apptainer)
brolga_place(brolga bin)

# What "brolga shims" prints. It is on nobody's PATH until they put it there.
set(shims libexec/brolga/shims)
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/${shims})
foreach(name apptainer singularity)
  file(CREATE_LINK ../../../bin/brolga ${PROJECT_BINARY_DIR}/${shims}/${name} SYMBOLIC)
  install(FILES ${PROJECT_BINARY_DIR}/${shims}/${name} DESTINATION ${shims})
endforeach()
