#include "parallax/store/records.hpp"

#include "base/text.hpp"
#include "parallax/common/json.hpp"
#include "parallax/common/sha256.hpp"
#include "parallax/oci/reference.hpp"
#include "parallax/squashfs/thin.hpp"

namespace brolga::parallax {

namespace {

/// Both become parts of a path.
bool names_files(const std::string& digest, const std::string& generation) {
    return is_sha256_digest(digest) && generation.size() == 16 &&
           parse_number<uint64_t>(generation, 16);
}

}  // namespace

bool is_in_registry(const std::string& origin) {
    try {
        const SourceName source = parse_source(origin);
        return source.kind == SourceName::Kind::registry && !source.reference.host.empty();
    } catch (const Error&) {
        return false;  // It was built.
    }
}

std::string to_json(const ImageRecord& record) {
    Json root{{"digest", record.digest},      {"generation", record.generation},
              {"size", record.size},          {"checksum", record.checksum},
              {"platform", record.platform},  {"manifest", record.manifest},
              {"config", record.config},      {"origin", record.origin},
              {"converter", record.converter}};
    for (const BaseRecord& base : record.bases) {
        root["bases"].push_back({{"digest", base.digest},
                                 {"generation", base.generation},
                                 {"size", base.size},
                                 {"checksum", base.checksum},
                                 {"layers", base.layers},
                                 {"store", base.store},
                                 {"origin", base.origin}});
    }
    if (const Ancestor& ancestor = record.ancestor; record.is_derived) {
        root["derived_from"] = {
            {"origin", ancestor.origin}, {"digest", ancestor.digest}, {"layers", ancestor.layers}};
    }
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
        bool is_valid = names_files(record.digest, record.generation);
        for (const Json& base : member(root, "bases")) {
            record.bases.push_back({base.at("digest"), base.at("generation"), base.at("size"),
                                    base.at("checksum"), base.at("layers"), base.at("store"),
                                    base.at("origin")});
            is_valid =
                is_valid && names_files(record.bases.back().digest, record.bases.back().generation);
        }
        if (const Json& ancestor = member(root, "derived_from"); !ancestor.is_null()) {
            record.is_derived = true;
            record.ancestor = {ancestor.at("origin"), ancestor.at("digest"), ancestor.at("layers")};
        }
        if (!is_valid || record.bases.size() > max_bases) {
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
