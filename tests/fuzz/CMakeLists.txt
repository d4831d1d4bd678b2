# One libFuzzer program for each parser. They link only in the tree that `./dev fuzz` configures;
# every tree lists them, so that clang-tidy knows how they compile.
function(brolga_fuzzer name)
  add_executable(fuzz_${name} EXCLUDE_FROM_ALL ${name}.cpp)
  target_link_libraries(fuzz_${name} PRIVATE ${ARGN})
  target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
endfunction()

brolga_fuzzer(elf brolga_hooks)
brolga_fuzzer(fuse brolga_parallax)
brolga_fuzzer(loader_cache brolga_hooks)
brolga_fuzzer(manifest brolga_pod)
add_dependencies(fuzz_manifest brolga-yaml)
brolga_fuzzer(mount brolga_edf)
brolga_fuzzer(reference brolga_edf brolga_parallax)
brolga_fuzzer(request brolga_runtime)
brolga_fuzzer(sif brolga_parallax)
brolga_fuzzer(tar brolga_parallax)
brolga_fuzzer(trust brolga_parallax)
