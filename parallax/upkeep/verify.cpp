#include "parallax/upkeep/verify.hpp"

#include "parallax/common/sha256.hpp"
#include "parallax/derive/own_layers.hpp"
#include "parallax/store/bases.hpp"
#include "parallax/store/evidence.hpp"

namespace brolga::parallax {

namespace {

/// Throws unless each still has its digest.
void read_own_layers(const StoredImage& image) {
    std::string buffer(1 << 20, '\0');
    for (const Layer& layer : layers_in_own_file(image)) {
        for (const auto tar = layer.open(); tar->read(buffer.data(), buffer.size()) > 0;) {
            throw_if_interrupted();
        }
    }
}

}  // namespace

std::string verify_image(const Store& store, const std::string& digest,
                         std::set<std::string>& intact) {
    try {
        const auto record = store.checked_image(digest);
        if (!record) {
            return "its record is missing";
        }
        if (sha256_digest(record->manifest) != digest ||
            sha256_digest(record->config) != parse_manifest(record->manifest).config.digest) {
            return "its manifest or configuration does not match its digest";
        }
        if (std::string damage = damage_in({store, *record}, intact); !damage.empty()) {
            return damage;
        }
        if (record->is_derived) {
            read_own_layers({store, *record});
        }
        return Evidence(store, digest).problem();
    } catch (const Cancelled&) {
        throw;
    } catch (const Error& error) {
        return error.what();
    }
}

}  // namespace brolga::parallax
