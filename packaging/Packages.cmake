# The .deb and the RPM. "cpack -G DEB" or "cpack -G RPM" in a finished build tree compiles nothing.

set(BROLGA_PACKAGER "The Brolga project" CACHE STRING "The packages' maintainer, as NAME <EMAIL>")
set(BROLGA_PACKAGE_RELEASE 1 CACHE STRING "Raise it to have a rebuilt package count as newer")
set(BROLGA_SLURM_DEB "slurm-wlm-basic-plugins;slurm-smd" CACHE STRING
  "The packages, any one of which gives Slurm's release: Debian's and SchedMD's")
set(BROLGA_SLURM_RPM slurm CACHE STRING "The RPM that gives Slurm's release, such as slurm-ohpc")

set(CPACK_PACKAGE_NAME brolga)
set(CPACK_PACKAGE_VENDOR ${BROLGA_PACKAGER})
set(CPACK_PACKAGE_CONTACT ${BROLGA_PACKAGER})
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "Containers for Slurm jobs, on rootless Podman")
set(CPACK_PACKAGE_DESCRIPTION "\
Brolga starts a Slurm step in the container that an environment definition
file describes. It keeps images as SquashFS files in shared stores, and
brings in the host's MPI, NCCL and CUDA through OCI hooks.")
set(CPACK_GENERATOR DEB RPM)
set(CPACK_PACKAGE_DIRECTORY ${PROJECT_BINARY_DIR}/packages)
set(CPACK_PACKAGING_INSTALL_PREFIX /usr)
set(CPACK_STRIP_FILES ON)
set(CPACK_VERBATIM_VARIABLES ON)
set(CPACK_INSTALL_DEFAULT_DIRECTORY_PERMISSIONS
  OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)
set(CPACK_PRE_BUILD_SCRIPTS ${CMAKE_CURRENT_SOURCE_DIR}/stage.cmake)

# Libraries that are linked are found by each format's tools. libcurl is loaded on first use.
set(deb_needs ca-certificates "crun | runc" fuse-overlayfs fuse3 "libcurl4 | libcurl4t64"
  "podman (>= 4.3)")
set(rpm_needs tar ca-certificates "(crun or runc)" fuse-overlayfs fuse3 "libcurl.so.4()(64bit)"
  "podman >= 4.3")
set(release ${BROLGA_PACKAGE_RELEASE})
set(configuration /etc/brolga/brolga.toml)

if(BROLGA_WITH_SLURM)
  # Slurm loads only a plugin that was compiled for its own major release, such as 22.05.
  file(STRINGS ${SLURM_INCLUDE_DIR}/slurm/slurm_version.h number REGEX "^#define SLURM_VERSION_NUMBER")
  if(NOT number MATCHES "0x[0-9a-fA-F]+")
    message(FATAL_ERROR "${SLURM_INCLUDE_DIR}/slurm/slurm_version.h gives no release")
  endif()
  math(EXPR first "(${CMAKE_MATCH_0} >> 16) * 100 + ((${CMAKE_MATCH_0} >> 8) & 255)")
  math(EXPR next "${first} + 1")
  string(REGEX REPLACE "(..)$" ".\\1" first ${first})
  string(REGEX REPLACE "(..)$" ".\\1" next ${next})

  foreach(bound ">= ${first}" "<< ${next}")
    list(TRANSFORM BROLGA_SLURM_DEB APPEND " (${bound})" OUTPUT_VARIABLE alternatives)
    list(JOIN alternatives " | " alternatives)
    list(APPEND deb_needs ${alternatives})
  endforeach()
  list(APPEND rpm_needs "${BROLGA_SLURM_RPM} >= ${first}" "${BROLGA_SLURM_RPM} < ${next}")
  string(APPEND release .slurm${first})
  list(APPEND configuration /etc/slurm/plugstack.conf.d/brolga.conf)
endif()

# Each script is the functions that both formats share, and then its own part.
set(scripts ${CMAKE_CURRENT_BINARY_DIR}/scripts)
foreach(script deb/postinst deb/prerm deb/postrm rpm/post rpm/preun)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS script_functions.sh ${script}.sh)
  file(READ script_functions.sh functions)
  file(READ ${script}.sh body)
  file(WRITE ${scripts}/${script} "${functions}\n${body}")
  file(CHMOD ${scripts}/${script} PERMISSIONS ${CPACK_INSTALL_DEFAULT_DIRECTORY_PERMISSIONS})
endforeach()
list(JOIN configuration "\n" conffiles)
file(WRITE ${scripts}/deb/conffiles "${conffiles}\n")

set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_RELEASE ${release})
set(CPACK_DEBIAN_PACKAGE_SECTION admin)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
list(JOIN deb_needs ", " CPACK_DEBIAN_PACKAGE_DEPENDS)
# For signatures and "brolga build"; for the SSH feature.
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS "gpg, uidmap")
set(CPACK_DEBIAN_PACKAGE_SUGGESTS "dropbear-bin, gpg, openssh-sftp-server")
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
set(CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA conffiles postinst prerm postrm)
list(TRANSFORM CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA PREPEND ${scripts}/deb/)

set(CPACK_RPM_FILE_NAME RPM-DEFAULT)
set(CPACK_RPM_PACKAGE_RELEASE ${release})
set(CPACK_RPM_PACKAGE_RELEASE_DIST ON)
set(CPACK_RPM_PACKAGE_LICENSE MIT)
set(CPACK_RPM_PACKAGE_GROUP System/Management)
set(CPACK_RPM_PACKAGE_DESCRIPTION ${CPACK_PACKAGE_DESCRIPTION})
set(CPACK_PACKAGE_RELOCATABLE OFF)
list(JOIN rpm_needs ", " CPACK_RPM_PACKAGE_REQUIRES)
set(CPACK_RPM_POST_INSTALL_SCRIPT_FILE ${scripts}/rpm/post)
set(CPACK_RPM_PRE_UNINSTALL_SCRIPT_FILE ${scripts}/rpm/preun)
list(TRANSFORM configuration PREPEND "%config(noreplace) " OUTPUT_VARIABLE CPACK_RPM_USER_FILELIST)
set(CPACK_RPM_SPEC_MORE_DEFINE "%define _build_id_links none")
# Directories that belong to other packages.
set(CPACK_RPM_EXCLUDE_FROM_AUTO_FILELIST_ADDITION
  /etc/slurm /usr/lib/systemd /usr/lib/systemd/system /usr/lib/tmpfiles.d /usr/libexec
  /usr/share/man /usr/share/man/man1 /usr/share/man/man5 /usr/share/man/man7)

include(CPack)
