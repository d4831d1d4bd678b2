#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

// The two kinds of JSON file in a store. See docs/internals/storage.md.
namespace brolga::parallax {

/// Under 1, a rebuilt image's file could hold bytes of layers that are not its own.
inline constexpr int converter_revision = 2;

/// A file on which a thin image rests.
struct BaseRecord {
    /// These four are as in that image's record.
    std::string digest;
    std::string generation;
    uint64_t size = 0;
    std::string checksum;
    /// How many layers it stands for.
    size_t layers = 0;
    /// Empty if it is in the thin image's store.
    std::string store;
    /// From where it can be imported again; empty if it was derived.
    std::string origin;
};

/// The imported image from which another was derived, perhaps in several steps.
struct Ancestor {
    std::string origin;
    /// Of its manifest.
    std::string digest;
    size_t layers = 0;
};

/// True if `origin` is a full name in a registry.
bool is_in_registry(const std::string& origin);

/// One image for one platform. Writing this file is what publishes the image.
struct ImageRecord {
    /// Of its manifest.
    std::string digest;
    /// Names this conversion's files, GENERATION.sqsh and GENERATION.layers.
    std::string generation;
    /// Of the SquashFS file.
    uint64_t size = 0;
    std::string checksum;
    std::string platform;
    /// As they were served, byte for byte.
    std::string manifest;
    std::string config;
    /// The source of this conversion; empty if an earlier release made it.
    std::string origin;
    int converter = converter_revision;
    /// From the lowest; none unless it is thin.
    std::vector<BaseRecord> bases;
    /// It was built or saved, and its own layers can be put together again from its files.
    bool is_derived = false;
    Ancestor ancestor;

    bool may_hold_foreign_bytes() const { return converter < 2; }
    bool is_from_registry() const { return !is_derived && is_in_registry(origin); }
};

/// A tag, or a name that somebody gave to an image.
struct NameRecord {
    std::string name;
    /// Of an index or a manifest.
    std::string digest;
    /// The source from which that digest came, and can be imported again.
    std::string origin;
    /// A given name means what the store says, whatever a registry has under it.
    bool given = false;
};

std::string to_json(const ImageRecord& record);
std::string to_json(const NameRecord& record);
/// `path` is for messages.
ImageRecord parse_image_record(std::string_view text, const std::string& path);
NameRecord parse_name_record(std::string_view text, const std::string& path);

}  // namespace brolga::parallax
