#pragma once

#include <string>
#include <vector>

#include "hooks/binaries/elf.hpp"

namespace brolga::hooks {

/// A shared library with no code, which answers to `name` and has glibc's loader load `paths`, the
/// last of which is `library`. A linker finds that library's symbols in it, and the loader does
/// not.
///
/// It serves where a link will not: ldconfig lists a link under its target's SONAME alone, and a
/// library that is loaded through a link has the link's directory for its $ORIGIN.
std::string make_forwarder(const std::string& name, const std::vector<std::string>& paths,
                           const Elf& library);

}  // namespace brolga::hooks
