brolga_sources(sources)
# "brolga doctor" reads the arguments in plugstack.conf as the plugin does.
add_executable(brolga ${sources} ../plugin/settings.cpp)
foreach(library runtime join edf parallax hooks base)
  if(TARGET brolga_${library})
    target_link_libraries(brolga PRIVATE brolga_${library})
  endif()
endforeach()
brolga_place(brolga bin)
