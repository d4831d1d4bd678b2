#pragma once

#include <set>
#include <string>
#include <vector>

#include "parallax/store/store.hpp"

// The images on which thin images rest.
namespace brolga::parallax {

struct StoredBase {
    Store store;
    BaseRecord record;

    bool is_elsewhere() const { return !record.store.empty(); }
};

/// From the lowest, without those whose store has gone or is not trusted.
std::vector<StoredBase> bases_of(const StoredImage& image);

/// True if blocks of `store` may become part of an image in `target`. What others read and run must
/// take none from a private store, or from one that somebody else can write to.
bool may_lend_blocks(const Store& store, const Store& target, const Options& options);
/// True if an image in `target` may rest on this one: it would have at most three files, all of
/// which its readers can read and trust.
bool can_be_base(const StoredImage& image, const Store& target, const Options& options);

/// Tells the other stores in which an image's bases lie that it needs them, or no longer does. An
/// image that a registry can give again makes no such claim.
void claim_bases(const StoredImage& image);
void release_bases(const StoredImage& image);

/// What is wrong with the image's SquashFS files, having read them all; empty if nothing is. The
/// paths in `intact` are not read again, and those that prove so are added.
std::string damage_in(const StoredImage& image, std::set<std::string>& intact);
inline std::string damage_in(const StoredImage& image) {
    std::set<std::string> intact;
    return damage_in(image, intact);
}

}  // namespace brolga::parallax
