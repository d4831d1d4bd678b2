# The build tree has the shape of an installation. Programs find each other relative to their own
# path (base/layout.hpp), so either tree works wherever it is put.

# Everything that is installed, and none of the tests.
add_custom_target(brolga_products)

# Puts a program or plugin in DIRECTORY, such as bin or libexec/brolga.
function(brolga_place target directory)
  set_target_properties(${target} PROPERTIES
    RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${directory}
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${directory})
  install(TARGETS ${target} DESTINATION ${directory})
  add_dependencies(brolga_products ${target})
endfunction()

# Puts data files in DIRECTORY, such as share/brolga/features.
function(brolga_place_files directory)
  foreach(file IN LISTS ARGN)
    get_filename_component(name ${file} NAME)
    configure_file(${file} ${PROJECT_BINARY_DIR}/${directory}/${name} COPYONLY)
  endforeach()
  install(FILES ${ARGN} DESTINATION ${directory})
endfunction()

# Sets VARIABLE to the C++ files in and below the current directory.
macro(brolga_sources variable)
  file(GLOB_RECURSE ${variable} CONFIGURE_DEPENDS *.cpp)
endmacro()
