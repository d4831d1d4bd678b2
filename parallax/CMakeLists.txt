pkg_check_modules(SQUASHFS REQUIRED IMPORTED_TARGET libsquashfs1)
pkg_check_modules(ISAL REQUIRED IMPORTED_TARGET libisal)
pkg_check_modules(ZSTD REQUIRED IMPORTED_TARGET libzstd)
pkg_check_modules(ZLIB REQUIRED IMPORTED_TARGET zlib)
pkg_check_modules(LZO REQUIRED IMPORTED_TARGET lzo2)
pkg_check_modules(CRYPTO REQUIRED IMPORTED_TARGET libcrypto)
# Only its headers: libcurl brings dozens of libraries, so it is loaded when a registry is needed.
pkg_check_modules(CURL REQUIRED libcurl)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX "_main\\.cpp$")
add_library(brolga_parallax STATIC ${sources})
brolga_precompile(brolga_parallax)
target_include_directories(brolga_parallax SYSTEM PUBLIC ${CURL_INCLUDE_DIRS})
target_link_libraries(brolga_parallax PUBLIC
  brolga_base PkgConfig::SQUASHFS PkgConfig::ISAL PkgConfig::ZSTD PkgConfig::LZO PkgConfig::CRYPTO
  PkgConfig::ZLIB PkgConfig::TOML nlohmann_json::nlohmann_json Threads::Threads ${CMAKE_DL_LIBS})

add_executable(brolga-podman-mount podman/mount_main.cpp)
target_link_libraries(brolga-podman-mount PRIVATE brolga_parallax)
brolga_place(brolga-podman-mount libexec/brolga)

add_executable(brolga-fuse fuse/fuse_main.cpp)
target_link_libraries(brolga-fuse PRIVATE brolga_parallax brolga_embedded_fmt)
brolga_place(brolga-fuse libexec/brolga)
