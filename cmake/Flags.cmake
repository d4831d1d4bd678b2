# Warnings and hardening, for every target.
include(CheckCXXSourceCompiles)
include(CheckPIESupported)

string(REPLACE "-O3 -DNDEBUG" "-O2" CMAKE_CXX_FLAGS_RELEASE "${CMAKE_CXX_FLAGS_RELEASE}")
string(TOUPPER "CMAKE_CXX_FLAGS_${CMAKE_BUILD_TYPE}" type_flags)

# Adds FLAG to each compilation, unless the builder's own flags have settled the matter: a
# distribution's CXXFLAGS must win, and they come earlier on the command line.
function(brolga_default_flag flag settled_by)
  if(NOT "${CMAKE_CXX_FLAGS} ${${type_flags}}" MATCHES "${settled_by}")
    add_compile_options(${flag})
  endif()
endfunction()

# Designated initialisers leave members to their defaults on purpose.
add_compile_options(-Wall -Wextra -Wshadow -Wno-missing-field-initializers)
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_CXX_COMPILER_VERSION VERSION_GREATER_EQUAL 13)
  # It flags every look-up that returns a reference and is given a literal for a string key.
  add_compile_options(-Wno-dangling-reference)
  # After inlining, it sees overruns in std::string's own code for appending to a short string.
  add_compile_options(-Wno-error=array-bounds)
endif()
brolga_default_flag(-fstack-protector-strong "stack-protector")
brolga_default_flag(-fstack-clash-protection "stack-clash-protection")
add_compile_options(-ffunction-sections -fdata-sections)
add_link_options(LINKER:--as-needed LINKER:--gc-sections LINKER:-z,relro LINKER:-z,now)
if(BROLGA_WERROR)
  add_compile_options(-Werror)
endif()

if(NOT CMAKE_BUILD_TYPE STREQUAL "Debug")
  # Without this, CMake leaves the choice to the compiler, and RHEL's does not link PIEs.
  check_pie_supported()
  add_link_options(LINKER:-z,noexecstack)
  brolga_default_flag(-Werror=format-security "format-security")
  brolga_default_flag(-D_GLIBCXX_ASSERTIONS "_GLIBCXX_ASSERTIONS")
  if(CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
    brolga_default_flag(-fcf-protection "cf-protection")
  elseif(CMAKE_SYSTEM_PROCESSOR STREQUAL "aarch64")
    brolga_default_flag(-mbranch-protection=standard "branch-protection")
  endif()
endif()

# The C library's checks need the optimiser. They are not among the compile options, where the unit
# tests' own -U would be dropped as a repetition.
set(given_flags "${CMAKE_CXX_FLAGS} ${${type_flags}}")
if(given_flags MATCHES "-O[1-3s]" AND NOT given_flags MATCHES "_FORTIFY_SOURCE|-fsanitize=")
  # Level 3 needs GCC 12 and glibc 2.35; older ones warn.
  set(CMAKE_REQUIRED_FLAGS "-O2 -Werror -U_FORTIFY_SOURCE -D_FORTIFY_SOURCE=3")
  check_cxx_source_compiles("#include <string.h>\nint main() {}" BROLGA_HAS_FORTIFY_3)
  unset(CMAKE_REQUIRED_FLAGS)
  if(BROLGA_HAS_FORTIFY_3)
    string(APPEND ${type_flags} " -U_FORTIFY_SOURCE -D_FORTIFY_SOURCE=3")
  else()
    string(APPEND ${type_flags} " -U_FORTIFY_SOURCE -D_FORTIFY_SOURCE=2")
  endif()
endif()
