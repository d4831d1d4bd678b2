brolga_sources(sources)
add_library(brolga_edf STATIC ${sources})
brolga_precompile(brolga_edf)
target_link_libraries(brolga_edf PUBLIC brolga_base
  PRIVATE PkgConfig::TOML nlohmann_json::nlohmann_json)
brolga_place_files(share/brolga edf.schema.json ${PROJECT_SOURCE_DIR}/packaging/brolga.toml)
