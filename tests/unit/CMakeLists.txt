# One Catch2 program for each library: tests/unit/NAME/*.cpp tests brolga_NAME.
# Catch2 and the tests themselves gain nothing from the optimiser, which doubles their build time.
set(unoptimised -O0 -U_FORTIFY_SOURCE)

find_package(Catch2 3 QUIET)
if(Catch2_FOUND)
  add_library(unit_main INTERFACE)
  target_include_directories(unit_main SYSTEM INTERFACE catch2_v3)
  target_link_libraries(unit_main INTERFACE Catch2::Catch2WithMain)
else()
  add_library(unit_main STATIC main.cpp)
  target_compile_options(unit_main PRIVATE ${unoptimised})
endif()

foreach(library base edf parallax hooks join runtime)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${library}/*.cpp)
  if(sources)
    add_executable(unit_${library} ${sources})
    target_link_libraries(unit_${library} PRIVATE brolga_${library} unit_main)
    target_compile_options(unit_${library} PRIVATE ${unoptimised})
    add_test(NAME unit.${library} COMMAND unit_${library} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
    set_tests_properties(unit.${library} PROPERTIES LABELS unit TIMEOUT 300)
  endif()
endforeach()
