brolga_sources(sources)
list(FILTER sources EXCLUDE REGEX "/programs/[^/]*$")
add_library(brolga_hooks STATIC ${sources})
brolga_precompile(brolga_hooks)
target_link_libraries(brolga_hooks PUBLIC brolga_base
  PRIVATE PkgConfig::TOML nlohmann_json::nlohmann_json)

add_executable(brolga-hook programs/hook.cpp)
target_link_libraries(brolga-hook PRIVATE brolga_hooks brolga_embedded_fmt brolga_embedded_toml)
brolga_place(brolga-hook libexec/brolga)

file(GLOB features CONFIGURE_DEPENDS features/*.toml)
brolga_place_files(share/brolga/features ${features})

add_library(brolga-ssh-session MODULE programs/ssh_session.cpp)
set_target_properties(brolga-ssh-session PROPERTIES PREFIX "")
target_compile_options(brolga-ssh-session PRIVATE -fno-exceptions)
brolga_place(brolga-ssh-session libexec/brolga)
add_dependencies(brolga-hook brolga-ssh-session)
brolga_place_files(share/brolga programs/self_check.py)
