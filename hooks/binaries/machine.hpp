#pragma once

#include <elf.h>

#include <cstdint>
#include <string_view>

// What differs between processors.
namespace brolga::hooks::machine {

#if defined(__x86_64__)
inline constexpr uint16_t elf_code = EM_X86_64;
inline constexpr int32_t cache_flags = 0x0303;
inline constexpr std::string_view name = "x86_64";
inline constexpr std::string_view glibc_loader = "/lib64/ld-linux-x86-64.so.2";
#elif defined(__aarch64__)
inline constexpr uint16_t elf_code = EM_AARCH64;
inline constexpr int32_t cache_flags = 0x0a03;
inline constexpr std::string_view name = "aarch64";
inline constexpr std::string_view glibc_loader = "/lib/ld-linux-aarch64.so.1";
#elif defined(__powerpc64__) && defined(__LITTLE_ENDIAN__)
inline constexpr uint16_t elf_code = EM_PPC64;
inline constexpr int32_t cache_flags = 0x0503;
inline constexpr std::string_view name = "powerpc64le";
inline constexpr std::string_view glibc_loader = "/lib64/ld64.so.2";
#elif defined(__riscv) && __riscv_xlen == 64
inline constexpr uint16_t elf_code = EM_RISCV;
inline constexpr int32_t cache_flags = 0x1003;
inline constexpr std::string_view name = "riscv64";
inline constexpr std::string_view glibc_loader = "/lib/ld-linux-riscv64-lp64d.so.1";
#else
#error "add this processor to hooks/binaries/machine.hpp"
#endif

}  // namespace brolga::hooks::machine
