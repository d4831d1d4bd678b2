#include "parallax/store/records.hpp"

#include "base/text.hpp"
#include "parallax/common/json.hpp"
#include "parallax/common/sha256.hpp"

namespace brolga::parallax {

std::string to_json(const ImageRecord& record) {
    const Json root{{"digest", record.digest},      {"generation", record.generation},
                    {"size", record.size},          {"checksum", record.checksum},
                    {"platform", record.platform},  {"manifest", record.manifest},
                    {"config", record.config},      {"origin", record.origin},
                    {"converter", record.converter}};
    // An origin is a path, which need not be UTF-8.
    return root.dump(1, ' ', false, Json::error_handler_t::replace) + "\n";
}

std::string to_json(const NameRecord& record) {
    if (!is_utf8(record.name) || !is_utf8(record.origin)) {
        throw Error(quote(record.origin) + " is not UTF-8, so a store cannot record it",
                    "rename the file or directory");
    }
    const Json root{{"name", record.name},
                    {"digest", record.digest},
                    {"origin", record.origin},
                    {"given", record.given}};
    return root.dump(1) + "\n";
}

ImageRecord parse_image_record(std::string_view text, const std::string& path) {
    return read_json(text, quote(path), [&](const Json& root) {
        ImageRecord record{
            root.at("digest"),   root.at("generation"),   root.at("size"),
            root.at("checksum"), root.at("platform"),     root.at("manifest"),
            root.at("config"),   text_of(root, "origin"), root.value("converter", 1)};
        if (!is_sha256_digest(record.digest) || record.generation.size() != 16 ||
            !parse_number<uint64_t>(record.generation, 16)) {
            throw Error(quote(path) + " is damaged");
        }
        return record;
    });
}

NameRecord parse_name_record(std::string_view text, const std::string& path) {
    return read_json(text, quote(path), [&](const Json& root) {
        NameRecord record{root.at("name"), root.at("digest"), root.at("origin"), root.at("given")};
        if (!is_sha256_digest(record.digest)) {
            throw Error(quote(path) + " is damaged");
        }
        return record;
    });
}

}  // namespace brolga::parallax
