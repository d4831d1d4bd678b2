#include "parallax/common/convert_settings.hpp"

#include <map>

#include "base/error.hpp"
#include "base/text.hpp"

namespace brolga::parallax {

Compressor parse_compressor(const std::string& name) {
    static const std::map<std::string, Compressor> compressors{{"zstd", Compressor::zstd},
                                                               {"lz4", Compressor::lz4},
                                                               {"gzip", Compressor::gzip},
                                                               {"xz", Compressor::xz}};
    if (!compressors.contains(name)) {
        throw Error("there is no compressor called " + quote(name), "use zstd, lz4, gzip or xz");
    }
    return compressors.at(name);
}

}  // namespace brolga::parallax
