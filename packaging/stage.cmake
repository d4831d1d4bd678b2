# Run by CPack on the staged files: adds what a package has and "cmake --install" does not.

set(root ${CPACK_TEMPORARY_DIRECTORY})
set(share ${root}/usr/share)

# With every value commented out, the site follows later releases' defaults.
file(READ ${share}/brolga/brolga.toml defaults)
string(REGEX REPLACE "\n([^#[\n])" "\n#\\1" defaults "${defaults}")
file(WRITE ${root}/etc/brolga/brolga.toml "${defaults}")
file(MAKE_DIRECTORY ${root}/etc/brolga/brolga.d ${root}/etc/brolga/features.d)
if(EXISTS ${share}/brolga/plugstack.conf)
  configure_file(${share}/brolga/plugstack.conf ${root}/etc/slurm/plugstack.conf.d/brolga.conf
    COPYONLY)
endif()

if(CPACK_GENERATOR STREQUAL "DEB")
  file(RENAME ${share}/doc/brolga/LICENSE ${share}/doc/brolga/copyright)
  # Debian's zsh does not look in /usr/share/zsh/site-functions.
  file(RENAME ${share}/zsh/site-functions ${share}/zsh/vendor-completions)
endif()

file(GLOB pages ${share}/man/man*/*)
if(pages)
  execute_process(COMMAND gzip -9n ${pages} COMMAND_ERROR_IS_FATAL ANY)
endif()
# Whatever the builder's umask was, root alone may write and everyone may read.
execute_process(COMMAND chmod -R u=rwX,go=rX ${root} COMMAND_ERROR_IS_FATAL ANY)
