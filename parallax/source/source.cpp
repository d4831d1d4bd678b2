#include "parallax/source/source.hpp"

#include <fmt/core.h>

#include "base/error.hpp"
#include "base/text.hpp"
#include "parallax/common/sha256.hpp"

namespace brolga::parallax {

namespace {

std::string checked(std::string text, const std::string& digest, const std::string& name) {
    if (sha256_digest(text) != digest) {
        throw Error(fmt::format("{} is damaged: the document {} does not match its digest",
                                quote(name), digest));
    }
    return text;
}

}  // namespace

std::string Source::manifest(const std::string& wanted) {
    return checked(read_manifest(wanted), wanted, name);
}

std::string Source::blob(const Descriptor& descriptor, size_t limit) {
    if (descriptor.size > limit) {
        throw Error(fmt::format("the document {} of {} is above the limit of {} MiB",
                                short_digest(descriptor.digest), quote(name), limit >> 20));
    }
    return checked(read_blob(descriptor.digest, limit), descriptor.digest, name);
}

}  // namespace brolga::parallax
