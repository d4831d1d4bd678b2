brolga_sources(sources)
add_library(brolga_base STATIC ${sources})
brolga_precompile(brolga_base)
target_link_libraries(brolga_base PUBLIC fmt::fmt)
set_source_files_properties(layout.cpp PROPERTIES
  COMPILE_DEFINITIONS BROLGA_VERSION="${PROJECT_VERSION}")
