# What an installation holds beside the programs: completions, units, examples and the manual.

brolga_place_files(share/bash-completion/completions completions/brolga)
brolga_place_files(share/zsh/site-functions completions/_brolga)
brolga_place_files(share/fish/vendor_completions.d completions/brolga.fish)

# Installs a file that names the prefix, which "cmake --install --prefix" may still change.
function(brolga_install_with_prefix source destination)
  install(CODE "
    set(file \"\${CMAKE_INSTALL_PREFIX}/${destination}\")
    message(STATUS \"Installing: \$ENV{DESTDIR}\${file}\")
    configure_file(\"${CMAKE_CURRENT_SOURCE_DIR}/${source}\" \"\$ENV{DESTDIR}\${file}\"
      @ONLY NO_SOURCE_PERMISSIONS)
    list(APPEND CMAKE_INSTALL_MANIFEST_FILES \"\${file}\")")
endfunction()

foreach(unit brolga-sync.service brolga-sync.timer brolga-gc@.service brolga-gc@.timer)
  brolga_install_with_prefix(systemd/${unit} lib/systemd/system/${unit})
endforeach()
install(FILES systemd/tmpfiles.conf DESTINATION lib/tmpfiles.d RENAME brolga.conf)
brolga_install_with_prefix(apparmor.profile share/brolga/apparmor.profile)
if(BROLGA_WITH_SLURM)
  brolga_install_with_prefix(plugstack.conf share/brolga/plugstack.conf)
endif()

install(FILES ../README.md ../CHANGELOG.md ../LICENSE DESTINATION share/doc/brolga)
install(DIRECTORY ../docs ../examples DESTINATION share/doc/brolga)

include(Manual.cmake)
include(Packages.cmake)
