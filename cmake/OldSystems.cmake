# For C libraries that are older than their kernel, such as SLES 15's glibc 2.31 under Linux 5.14.
include(CheckCXXSymbolExists)

# Before glibc 2.34, these are not part of libc.
link_libraries(Threads::Threads ${CMAKE_DL_LIBS})

# The C library names only the system calls of its day; the kernel's headers number the rest.
check_cxx_symbol_exists(SYS_mount_setattr sys/syscall.h BROLGA_LIBC_NAMES_SYSCALLS)
if(NOT BROLGA_LIBC_NAMES_SYSCALLS)
  foreach(call close_range fsconfig fsmount fsopen mount_setattr move_mount open_tree openat2
      pidfd_getfd pidfd_open pidfd_send_signal)
    add_compile_definitions(SYS_${call}=__NR_${call})
  endforeach()
endif()
